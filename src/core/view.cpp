#include "oarlock/view.hpp"

#include <algorithm>
#include <utility>

#include "core/dtypes.hpp"
#include "core/overlap.hpp"
#include "core/shapes.hpp"
#include "core/text.hpp"

namespace oarlock {

Place Place::cuda(int device) {
  if (device < 0 || device > 255)
    fail(ErrorCode::out_of_range, "place: device {} is outside [0, 256)", device);
  return {Kind::cuda, static_cast<std::uint8_t>(device)};
}

Dims::Dims(std::span<const std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Dims::push_back(std::int64_t value) {
  if (size_ == max_rank) fail(ErrorCode::invalid_argument, "view: the limit is {} axes", max_rank);
  (*this)[size_++] = value;
}

ConstView::ConstView(const void* data, DType dtype, const Dims& shape, Place place)
    : data_(data), dtype_(dtype), place_(place), given_(true), shape_(shape), strides_(shape) {
  std::uint64_t stride = 1;  // Unsigned, as `measure` is yet to rule out overflow.
  for (int axis = rank() - 1; axis >= 0; --axis) {
    strides_[axis] = static_cast<Index>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  measure();
}

ConstView::ConstView(const void* data, DType dtype, const Dims& shape, const Dims& strides, Place place)
    : data_(data), dtype_(dtype), place_(place), given_(true), shape_(shape), strides_(strides) {
  if (strides.size() != shape.size()) {
    fail(ErrorCode::invalid_argument, "view: shape {} and strides {} differ in length", shape, strides);
  }
  measure();
}

void ConstView::measure() {
  if (dtype_ > DType::boolean)
    fail(ErrorCode::invalid_argument, "view: {} is no element type", static_cast<int>(dtype_));
  const Index element = bytes_of(dtype_);
  Index count = 1;  // Leaves out empty axes, so that no product of some of the sizes can overflow.
  Index below = 0;
  Index above = element;
  bool empty = false;
  bool too_many = false;
  bool too_far = false;
  bool contiguous = true;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    const Index length = shape_[axis];
    if (length <= 1) {
      if (length < 0) fail(ErrorCode::invalid_argument, "view: shape {} has a negative size", shape_);
      empty |= length == 0;
      continue;
    }
    contiguous &= strides_[axis] == count;
    too_many |= __builtin_mul_overflow(count, length, &count);
    Index reach = 0;
    too_far |= __builtin_mul_overflow(length - 1, strides_[axis], &reach);
    too_far |= __builtin_mul_overflow(reach, element, &reach);
    too_far |= reach < 0 ? __builtin_sub_overflow(below, reach, &below)
                         : __builtin_add_overflow(above, reach, &above);
  }
  Index span = 0;
  too_far |= __builtin_add_overflow(below, above, &span);
  if (too_many || (too_far && !empty)) {
    fail(ErrorCode::overflow, "view: the size of shape {} with strides {} overflows 64 bits", shape_,
         strides_);
  }
  if (empty) return;

  const auto address = reinterpret_cast<std::uintptr_t>(data_);
  const auto alignment = static_cast<std::uintptr_t>(is_complex(dtype_) ? element / 2 : element);
  if (address == 0)
    fail(ErrorCode::invalid_argument, "view: the pointer is null but the shape is {}", shape_);
  if ((address & (alignment - 1)) != 0) {
    fail(ErrorCode::invalid_argument, "view: a pointer to {} must be aligned to {} bytes", dtype_, alignment);
  }
  size_ = count;
  contiguous_ = contiguous;
  first_byte_ = address - static_cast<std::uintptr_t>(below);
  end_byte_ = address + static_cast<std::uintptr_t>(above);
}

const void* ConstView::checked_data(DType wanted) const {
  if (wanted != dtype_) fail(ErrorCode::type_mismatch, "data: the elements are {}, not {}", dtype_, wanted);
  return data_;
}

void ConstView::throw_bad_axis(int axis) const {
  fail(ErrorCode::out_of_range, "view: shape {} has no axis {}", shape_, axis);
}

ConstView ConstView::swap_axes(int first, int second) const {
  first = checked_axis(first);
  second = checked_axis(second);
  Dims shape = shape_;
  Dims strides = strides_;
  std::swap(shape[first], shape[second]);
  std::swap(strides[first], strides[second]);
  return {data_, dtype_, shape, strides, place_};
}

ConstView ConstView::slice(int axis, std::int64_t begin, std::int64_t end) const {
  axis = checked_axis(axis);
  if (begin < 0 || begin > end || end > shape_[axis]) {
    fail(ErrorCode::out_of_range, "slice: [{}, {}) is outside axis {} of shape {}", begin, end, axis, shape_);
  }
  Dims shape = shape_;
  shape[axis] = end - begin;
  const Index offset = size_ == 0 || begin == end ? 0 : begin * strides_[axis] * bytes_of(dtype_);
  return {advance(data_, offset), dtype_, shape, strides_, place_};
}

ConstView ConstView::select(int axis, std::int64_t index) const {
  axis = checked_axis(axis);
  if (index < 0 || index >= shape_[axis]) {
    fail(ErrorCode::out_of_range, "select: {} is outside axis {} of shape {}", index, axis, shape_);
  }
  return {slice(axis, index, index + 1).data_, dtype_, without_axis(shape_, axis),
          without_axis(strides_, axis), place_};
}

ConstView ConstView::reshape(const Dims& shape) const {
  const Index count = element_count(shape);
  if (count != size_) fail(ErrorCode::shape_mismatch, "reshape: {} and {} differ in size", shape_, shape);
  if (contiguous_) return {data_, dtype_, shape, place_};

  // Each run of evenly spaced elements is cut up among the new axes, from the innermost outwards.
  const LoopNest<1> runs(shape_, {&strides_});
  Dims strides = shape;
  int run = runs.rank() - 1;
  Index taken = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (taken == runs.length(run) && run > 0) {
      --run;
      taken = 1;
    }
    strides[axis] = shape[axis] == 1 ? 0 : runs.stride(run)[0] * taken;
    taken *= shape[axis];
    if (runs.length(run) % taken != 0) {
      fail(ErrorCode::invalid_argument, "reshape: {} with strides {} cannot become {} without a copy", shape_,
           strides_, shape);
    }
  }
  return {data_, dtype_, shape, strides, place_};
}

ConstView ConstView::broadcast_to(const Dims& shape) const {
  return {data_, dtype_, shape, broadcast_strides("broadcast_to", "the view", shape_, strides_, shape),
          place_};
}

void detail::check_fits(const ConstView& view, std::size_t available_elements) {
  if (view.size() == 0) return;
  const auto start = reinterpret_cast<std::uintptr_t>(view.data());
  const ByteRange used = byte_range(view);
  if (used.first != start || used.end - start > available_elements * size_of(view.dtype())) {
    fail(ErrorCode::out_of_range, "view: shape {} with strides {} reaches outside a buffer of {} elements",
         view.shape(), view.strides(), available_elements);
  }
}

}  // namespace oarlock
