#include "kernels/math.hpp"
#include "kernels/product/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T>
HWY_INLINE void activate(Activation activation, T* rows, Index row_stride, Index count, Index columns) {
  const Index whole = columns / lanes<T> * lanes<T>;
  const FirstLanes<Tag<T>> last(columns - whole);
  with_activation<T>(
      activation, [&](auto function) __attribute__((flatten)) {
        for (Index r = 0; r < count; ++r) {
          auto* row = static_cast<T*>(advance(rows, r * row_stride));
          for (Index column = 0; column < whole; column += lanes<T>)
            store(function(load(row + column)), row + column);
          if (whole < columns) last.store(function(last.load(row + whole)), row + whole);
        }
      });
}

}  // namespace

void activate_rows(Activation activation, float* rows, Index row_stride, Index count, Index columns) {
  activate(activation, rows, row_stride, count, columns);
}

void activate_rows(Activation activation, double* rows, Index row_stride, Index count, Index columns) {
  activate(activation, rows, row_stride, count, columns);
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
