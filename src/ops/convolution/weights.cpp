#include "ops/convolution/weights.hpp"

#include <limits>

#include "oarlock/convolution.hpp"
#include "oarlock/vector.hpp"
#include "trace/trace.hpp"
#include "weights/weight.hpp"

namespace oarlock {
namespace {

KernelLayout kernel_of(const Checks& check, const ConstView& weight, const ConvolutionPackOptions& options) {
  constexpr Index longest = std::numeric_limits<std::int32_t>::max();
  if (weight.rank() < 3 || weight.rank() > 5 || weight.size() == 0 ||
      std::ranges::max(weight.shape()) > longest) {
    fail(ErrorCode::shape_mismatch,
         "{}: the weight has shape {} but must have two axes of channels and one to three more, of 1 to {}",
         check.operation(), weight.shape(), longest);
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
View in_packed_order(const ConstView& weight, const KernelLayout& kernel) {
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
  return {const_cast<void*>(first), weight.dtype(), shape, strides};
}

Tensor as_matrix(const ConstView& weight, const KernelLayout& kernel, const Context& context) {
  const ConstView ordered = in_packed_order(weight, kernel);
  const Index outputs = ordered.shape(0) * ordered.shape(1);
  Tensor matrix(weight.dtype(), {outputs, weight.size() / outputs});
  copy(ordered, matrix.view().reshape(ordered.shape()), context);
  return matrix;
}

void check_storage(const Checks& check, DType given, Storage storage) {
  const bool follows_the_values = storage == Storage::as_given || storage == Storage::exact;
  if (follows_the_values && given == DType::f64) storage = Storage::f64;
  if (storage == Storage::f64 || !(follows_the_values || suits_convolution(storage))) {
    fail(ErrorCode::unsupported, "{}: the storage would be {}, but must be f32, bf16, f16, int16 or int8",
         check.operation(), name_of(storage));
  }
}

}  // namespace

PackedWeight pack_convolution(const ConstView& weight, const ConvolutionPackOptions& options,
                              const Context& context) {
  constexpr Checks check("pack_convolution");
  const Trace trace(state_of(context), check.operation(), weight);
  check.on_cpu(weight.place());
  const KernelLayout kernel = kernel_of(check, weight, options);
  check_storage(check, weight.dtype(), options.storage);
  PackedWeight packed =
      pack(as_matrix(weight, kernel, context),
           {.storage = options.storage, .group_size = options.storage == Storage::int8 ? -1 : 0}, context);
  detail::PackedAccess::state(packed).layout.kernel = kernel;
  return packed;
}

Dims unpacked_shape(const PackedWeight& weight) {
  const PackedLayout& layout = weight.layout();
  const KernelLayout& kernel = layout.kernel;
  const Index channels = layout.inputs / kernel.taps();
  Dims shape = kernel.is_transposed ? Dims(channels * kernel.groups, layout.outputs / kernel.groups)
                                    : Dims(layout.outputs, channels);
  for (int axis = 0; axis < kernel.axes(); ++axis) shape.push_back(kernel.shape[axis]);
  return shape;
}

void repack_kernel(const ConstView& values, PackedWeight& weight, const Context& context) {
  constexpr Checks check("repack");
  check.shape("the weight", values, unpacked_shape(weight));
  check.place("the weight", values, weight.place());
  repack(as_matrix(values, weight.layout().kernel, context), weight, context);
}

void unpack_kernel(const PackedWeight& weight, const View& out, const Context& context) {
  constexpr Checks check("unpack");
  check.shape("out", out, unpacked_shape(weight));
  check.dtype("out", out, weight.dtype());
  check_apart(check, weight, "out", out);
  Tensor matrix(weight.dtype(), weight.shape());
  unpack(weight, matrix, context);
  const View ordered = in_packed_order(out, weight.layout().kernel);
  copy(matrix.view().reshape(ordered.shape()), ordered, context);
}

}  // namespace oarlock
