#include "ops/vector/walk.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/memory_order.hpp"

namespace oarlock {

Dims checked_input_strides(const Checks& checks, const char* name, const ConstView& x, const ConstView& y) {
  checks.given(name, x);
  checks.place(name, x, y.place());
  const Dims strides = broadcast_strides(checks.operation(), name, x.shape(), x.strides(), y.shape());
  bool is_in_place = x.data() == y.data() && size_of(x.dtype()) == size_of(y.dtype());
  for (int axis = 0; axis < y.rank(); ++axis) {
    is_in_place &= y.shape()[axis] == 1 || strides[axis] == y.strides()[axis];
  }
  if (!is_in_place) checks.apart(name, x, "y", y);
  return strides;
}

ElementWalk::ElementWalk(const ConstView& y, const Dims& first_strides, const Dims& second_strides)
    : nest_(in_memory_order(y, first_strides, second_strides)) {
  is_in_strips_ = nest_.rank() > 1 && std::max(std::abs(stride(first)), std::abs(stride(second))) >= 16;
}

}  // namespace oarlock
