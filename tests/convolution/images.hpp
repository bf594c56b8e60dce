#pragma once

#include <random>

#include "core/shapes.hpp"
#include "support/support.hpp"

namespace oarlock::test {

/// [batch, channels, ...] with channels last, against an inaccessible page.
class GuardedImage {
 public:
  GuardedImage(DType dtype, Dims shape, unsigned seed)
      : memory_(dtype, channels_moved_last(shape),
                seed % 2 == 0 ? GuardedArray::guard_after : GuardedArray::guard_before),
        view_(memory_.view()) {
    for (int axis = shape.size() - 1; axis > 1; --axis) view_ = view_.swap_axes(axis, axis - 1);
  }

  const View& view() const { return view_; }

 private:
  static Dims channels_moved_last(Dims shape) {
    std::rotate(&shape[1], &shape[2], &shape[0] + shape.size());
    return shape;
  }

  GuardedArray memory_;
  View view_;
};

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  Index from(Index least, Index most) { return least + static_cast<Index>(random_() % (most - least + 1)); }
  template <class T = Index>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

 private:
  std::mt19937 random_;
};

/// The row-major position along each axis from the third.
inline Dims position_in(const Dims& shape, Index pixel) {
  Dims position = shape;
  for (int axis = shape.size() - 1; axis >= 2; pixel /= shape[axis--]) position[axis] = pixel % shape[axis];
  return position;
}

inline Index pixels_in(const Dims& shape) { return element_count(without_axis(without_axis(shape, 0), 0)); }

}  // namespace oarlock::test
