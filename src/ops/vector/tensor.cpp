#include "oarlock/tensor.hpp"

#include <cstring>

#include "backends/cuda/memory.hpp"
#include "core/checks.hpp"
#include "core/convert.hpp"
#include "core/memory.hpp"
#include "core/shapes.hpp"

namespace oarlock {

Tensor::Tensor(DType dtype, const Dims& shape, Place place) {
  const ConstView checked_dtype(nullptr, dtype, {0});
  const Index bytes = checked_product("Tensor", element_count(shape), bytes_of(checked_dtype.dtype()));
  memory_ = place.is_cpu() ? allocate(bytes) : cuda::allocate(bytes, place);
  view_ = View(memory_.get(), dtype, shape, place);
}

Tensor Tensor::zeros(DType dtype, const Dims& shape, Place place) {
  Tensor result(dtype, shape, place);
  if (place.is_cpu()) {
    std::memset(result.data(), 0, static_cast<std::size_t>(result.size()) * size_of(dtype));
  } else {
    cuda::zero_now(result);
  }
  return result;
}

Tensor Tensor::copy_of(const ConstView& source) {
  if (!source) return {};
  Tensor result(source.dtype(), source.shape(), source.place());
  if (!source.place().is_cpu()) {
    cuda::copy_now(source, result);
    return result;
  }
  const Index element = bytes_of(source.dtype());
  const ConvertRun move = converter(source.dtype(), source.dtype());
  const LoopNest<2> walk(source.shape(), {&source.strides(), &result.view().strides()});
  walk.for_each_run(0, source.size(), [&](const auto& offsets, Index length) {
    move(advance(source.data(), offsets[0] * element), walk.inner_stride()[0],
         advance(result.data(), offsets[1] * element), 1, length);
  });
  return result;
}

}  // namespace oarlock
