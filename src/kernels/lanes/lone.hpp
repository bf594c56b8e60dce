#pragma once

#include "kernels/lanes/group.hpp"

// A lone matrix fills every lane with copies of itself. Where its columns all take the same steps, the lanes
// can hold different columns instead, which gives the same bits for a fraction of the work.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// The columns of a matrix: as they are or, for a lone matrix, dealt out among the lanes.
template <class T>
class Columns {
  using R = Real<T>;

 public:
  HWY_INLINE Columns(Group<T>& group, Matrix<T> a) : whole_(a), dealt_(a) {
    if (group.is_lone() && lanes < R >> 1 && a.columns >= least_columns) deal(group);
  }

  /// From element (i, j) to the last. Some columns before j may come along.
  HWY_INLINE Matrix<T> from(Index i, Index j) const { return dealt_.from(i, share_ == 1 ? j : j / lanes<R>); }

  /// Brings a column of the matrix itself up to date.
  HWY_INLINE void collect(Index j) const {
    for (Index i = 0; share_ > 1 && i < whole_.rows; ++i) {
      auto* to = reinterpret_cast<Vec<R>*>(&whole_(i, j));
      for (int part = 0; part <= is_complex<T>; ++part) to[part] = splat(lane_of(i, j)[part * lanes<R>]);
    }
  }

  HWY_NOINLINE void collect() const {
    for (Index j = 0; share_ > 1 && j < whole_.columns; ++j) collect(j);
  }

 private:
  /// Fewer do not repay the dealing.
  static constexpr Index least_columns = 12;

  HWY_NOINLINE void deal(Group<T>& group) {
    const Matrix<T> a = whole_;
    share_ = lanes<R>;
    dealt_ = group.matrix(a.rows, ceil_div(a.columns, share_));
    for (Index j = 0; j < dealt_.columns * share_; ++j) {
      for (Index i = 0; i < a.rows; ++i) {
        const R* from = reinterpret_cast<const R*>(&a(i, HWY_MIN(j, a.columns - 1)));
        for (int part = 0; part <= is_complex<T>; ++part)
          lane_of(i, j)[part * lanes<R>] = from[part * lanes<R>];
      }
    }
  }

  HWY_INLINE R* lane_of(Index i, Index j) const {
    return reinterpret_cast<R*>(&dealt_(i, j / lanes<R>)) + j % lanes<R>;
  }

  Matrix<T> whole_, dealt_;
  Index share_ = 1;
};

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
