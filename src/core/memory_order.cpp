#include "core/memory_order.hpp"

#include <array>
#include <cstdlib>

namespace oarlock {

LoopNest<3> in_memory_order(const ConstView& y, const Dims& first_strides, const Dims& second_strides) {
  const auto step = [&](int axis) { return std::abs(y.strides()[axis]); };
  std::array<int, max_rank> axes{};
  int count = 0;
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (y.shape()[axis] == 1) continue;
    int position = count++;
    for (; position > 0 && step(axes[position - 1]) < step(axis); --position)
      axes[position] = axes[position - 1];
    axes[position] = axis;
  }
  LoopNest<3> nest;
  for (int position = 0; position < count; ++position) {
    const int axis = axes[position];
    nest.add_inner_axis(y.shape()[axis], {y.strides()[axis], first_strides[axis], second_strides[axis]});
  }
  return nest;
}

}  // namespace oarlock
