#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "core/dtypes.hpp"

namespace oarlock {
namespace {

/// Decides whether Σ stepᵢ·xᵢ can equal a target, for integers 0 ≤ xᵢ ≤ limitᵢ and positive steps.
class BoundedSum {
 public:
  void add_term(Index step, Index limit) {
    if (step == 0 || limit == 0) return;
    int position = 0;
    while (position < count_ && terms_[position].step > step) ++position;
    if (position < count_ && terms_[position].step == step) {
      terms_[position].limit += limit;
      return;
    }
    for (int moved = count_++; moved > position; --moved) terms_[moved] = terms_[moved - 1];
    terms_[position] = {step, limit, 0, 0};
  }

  bool may_equal(Index target) {
    Index reach = 0;
    Index divisor = 0;
    for (int term = count_ - 1; term >= 0; --term) {
      terms_[term].later_reach = reach;
      if (__builtin_add_overflow(reach, terms_[term].step * terms_[term].limit, &reach)) return true;
      terms_[term].divisor = divisor = std::gcd(divisor, terms_[term].step);
    }
    return target >= 0 && search(0, target);
  }

 private:
  struct Term {
    Index step;
    Index limit;
    Index later_reach;  // The most that the smaller steps can add.
    Index divisor;      // Divides this step and all smaller ones.
  };

  bool search(int first, Index target) {
    if (first == count_) return target == 0;
    const Term& term = terms_[first];
    if (target % term.divisor != 0) return false;
    const Index fewest = target > term.later_reach ? ceil_div(target - term.later_reach, term.step) : 0;
    for (Index times = std::min(term.limit, target / term.step); times >= fewest; --times) {
      if (--attempts_left_ < 0 || search(first + 1, target - times * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * max_rank + 1> terms_;
  int count_ = 0;
  int attempts_left_ = 1 << 16;
};

/// The usual layouts: in order of stride, each axis steps clear over all the smaller ones.
bool axes_nest(const ConstView& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape()[axis] == 1) continue;
    const Index step = std::abs(view.strides()[axis]);
    Index smaller_reach = 0;
    for (int other = 0; other < view.rank(); ++other) {
      if (other == axis || view.shape()[other] == 1) continue;
      const Index other_step = std::abs(view.strides()[other]);
      if (other_step <= step) smaller_reach += other_step * (view.shape()[other] - 1);
    }
    if (step <= smaller_reach) return false;
  }
  return true;
}

}  // namespace

bool interleaved_views_overlap(const ConstView& a, const ConstView& b) {
  // Walk up from a's lowest byte and down from b's highest: they overlap if the walks can meet.
  BoundedSum walks;
  for (const ConstView* view : {&a, &b}) {
    for (int axis = 0; axis < view->rank(); ++axis) {
      const Index steps = view->shape()[axis] - 1;
      if (steps > 0) walks.add_term(std::abs(view->strides()[axis]) * bytes_of(view->dtype()), steps);
    }
  }
  walks.add_term(1, bytes_of(a.dtype()) + bytes_of(b.dtype()) - 2);
  return walks.may_equal(static_cast<Index>(byte_range(b).end - 1 - byte_range(a).first));
}

bool strided_view_overlaps_itself(const ConstView& view) {
  if (axes_nest(view)) return false;
  // Two positions that collide first differ on some axis, and can be shifted so that one is 0 there.
  ConstView rest = view;
  while (rest.rank() > 0) {
    const ConstView first = rest.select(0, 0);
    if (overlap(first, rest.slice(0, 1, rest.shape(0)))) return true;
    rest = first;
  }
  return false;
}

}  // namespace oarlock
