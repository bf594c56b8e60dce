#pragma once

#include <array>
#include <cstddef>

#include "core/arithmetic.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// The product of the sizes. Throws on a negative size or on overflow.
Index element_count(const Dims& shape);

/// The product, or an overflow error from `operation`.
Index checked_product(const char* operation, Index a, Index b);

Dims without_axis(const Dims& dims, int axis);
/// All but the last `count`: the batch axes of a stack of vectors or matrices.
Dims without_last(const Dims& dims, int count);

/// The shape that both broadcast to, by NumPy's rules.
Dims broadcast_shapes(const char* operation, const Dims& a, const Dims& b);
/// The strides that make the operand called `name` look like `target`.
Dims broadcast_strides(const char* operation, const char* name, const Dims& shape, const Dims& strides,
                       const Dims& target);

/// A row-major walk over one shape by several operands, each with its own strides. Axes of length 1 are
/// dropped and neighbours that every operand steps through evenly are joined. There is always at least one
/// axis.
template <std::size_t Operands>
class LoopNest {
 public:
  using Offsets = std::array<Index, Operands>;

  /// One step.
  LoopNest() {
    lengths_[0] = 1;
    strides_[0] = {};
  }

  LoopNest(const Dims& shape, const std::array<const Dims*, Operands>& strides) : LoopNest() {
    for (int axis = 0; axis < shape.size(); ++axis) {
      Offsets step;
      for (std::size_t operand = 0; operand < Operands; ++operand) step[operand] = (*strides[operand])[axis];
      add_inner_axis(shape[axis], step);
    }
  }

  void add_inner_axis(Index length, const Offsets& step) {
    if (length == 1) return;
    bool joins = true;
    for (std::size_t operand = 0; operand < Operands; ++operand) {
      Index whole = 0;
      joins &= !__builtin_mul_overflow(step[operand], length, &whole) && whole == inner_stride()[operand];
    }
    if (!joins && count_ > 1) lengths_[rank_++] = 1;
    lengths_[rank_ - 1] *= length;
    strides_[rank_ - 1] = step;
    count_ *= length;
  }

  /// The same walk without its innermost axis.
  LoopNest outer() const {
    LoopNest result;
    for (int axis = 0; axis + 1 < rank_; ++axis) result.add_inner_axis(lengths_[axis], strides_[axis]);
    return result;
  }

  int rank() const { return rank_; }
  Index count() const { return count_; }
  Index length(int axis) const { return lengths_[axis]; }
  const Offsets& stride(int axis) const { return strides_[axis]; }
  Index inner_length() const { return lengths_[rank_ - 1]; }
  const Offsets& inner_stride() const { return strides_[rank_ - 1]; }

  /// Each operand's offset, in elements, at a position of the walk.
  Offsets offsets(Index position) const {
    Offsets result{};
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      const Index index = axis == 0 ? position : position % lengths_[axis];
      if (axis > 0) position /= lengths_[axis];
      for (std::size_t operand = 0; operand < Operands; ++operand)
        result[operand] += index * strides_[axis][operand];
    }
    return result;
  }

  /// Covers positions [begin, end) with calls `visit(offsets, length)`, each a run along the innermost axis.
  template <class Visitor>
  void for_each_run(Index begin, Index end, Visitor&& visit) const {
    while (begin < end) {
      const Index room = rank_ == 1 ? end - begin : inner_length() - begin % inner_length();
      const Index length = room < end - begin ? room : end - begin;
      visit(offsets(begin), length);
      begin += length;
    }
  }

 private:
  int rank_ = 1;
  Index count_ = 1;
  std::array<Index, max_rank> lengths_;
  std::array<Offsets, max_rank> strides_;
};

}  // namespace oarlock
