#include <limits>

#include "oarlock/convolution.hpp"
#include "oarlock/vector.hpp"
#include "trace/trace.hpp"
#include "weights/weight.hpp"

namespace oarlock {
namespace {

KernelLayout kernel_of(const Checks& check, const ConstView& weight, const ConvolutionPackOptions& options) {
  if (weight.rank() < 3 || weight.rank() > 5 || weight.size() == 0 ||
      std::ranges::max(weight.shape()) > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::shape_mismatch,
         "{}: the weight has shape {} but must have two axes of channels and one to three more, each from 1 "
         "to "
         "2³¹ − 1 long",
         check.operation(), weight.shape());
  }
  if (options.groups < 1 || weight.shape(0) % options.groups != 0) {
    fail(ErrorCode::invalid_argument, "{}: groups is {} but must divide the weight's {} {} channels",
         check.operation(), options.groups, weight.shape(0), options.transposed ? "input" : "output");
  }
  KernelLayout kernel{.groups = static_cast<std::int32_t>(options.groups),
                      .is_transposed = options.transposed};
  for (int axis = 2; axis < weight.rank(); ++axis)
    kernel.shape[axis - 2] = static_cast<std::int32_t>(weight.shape(axis));
  return kernel;
}

/// [groups, a group's outputs, the kernel..., a group's inputs]. A transposed kernel is mirrored, which makes
/// it that of an ordinary convolution over spread-out inputs.
ConstView in_packed_order(const ConstView& weight, const KernelLayout& kernel) {
  const Index first_axis = weight.shape(0) / kernel.groups;
  Dims shape{kernel.groups, kernel.is_transposed ? weight.shape(1) : first_axis};
  Dims strides{first_axis * weight.stride(0), weight.stride(kernel.is_transposed ? 1 : 0)};
  const void* first = weight.data();
  for (int axis = 2; axis < weight.rank(); ++axis) {
    shape.push_back(weight.shape(axis));
    strides.push_back(kernel.is_transposed ? -weight.stride(axis) : weight.stride(axis));
    if (kernel.is_transposed)
      first = advance(first, (weight.shape(axis) - 1) * weight.stride(axis) * bytes_of(weight.dtype()));
  }
  shape.push_back(kernel.is_transposed ? first_axis : weight.shape(1));
  strides.push_back(weight.stride(kernel.is_transposed ? 0 : 1));
  return {first, weight.dtype(), shape, strides};
}

}  // namespace

PackedWeight pack_convolution(const ConstView& weight, const ConvolutionPackOptions& options,
                              const Context& context) {
  constexpr Checks check("pack_convolution");
  const Trace trace(state_of(context), check.operation(), weight);
  check.on_cpu(weight.place());
  const KernelLayout kernel = kernel_of(check, weight, options);
  const bool asks = options.storage == Storage::as_given || options.storage == Storage::exact;
  if (asks ? weight.dtype() == DType::f64 : !suits_convolution(options.storage)) {
    fail(ErrorCode::unsupported, "{}: the storage would be {}, but must be f32, bf16, f16, int16 or int8",
         check.operation(), name_of(asks ? Storage::f64 : options.storage));
  }
  const ConstView ordered = in_packed_order(weight, kernel);
  Tensor matrix(weight.dtype(), ordered.shape());
  copy(ordered, matrix, context);
  const Index outputs = ordered.shape(0) * ordered.shape(1);
  PackedWeight packed =
      pack(matrix.view().reshape({outputs, weight.size() / outputs}),
           {.storage = options.storage, .group_size = options.storage == Storage::int8 ? -1 : 0}, context);
  detail::PackedAccess::state(packed).layout.kernel = kernel;
  return packed;
}

}  // namespace oarlock
