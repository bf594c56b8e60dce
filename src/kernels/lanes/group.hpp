#pragma once

#include <cstdint>

#include "kernels/lane_kernels.hpp"
#include "kernels/lanes/matrix.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

using linalg::Status;

/// Turns a vector from each lane's matrix into a vector for each element, or back.
template <class T>
HWY_INLINE void transpose([[maybe_unused]] Vec<T> (&block)[lanes<T>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int half = lanes<T> / 2;
  OARLOCK_UNROLL for (int done = 1; done < lanes<T>; done *= 2) {
    Vec<T> next[lanes<T>];
    OARLOCK_UNROLL for (int i = 0; i < half; ++i) {
      next[i] = hn::ConcatEven(Tag<T>(), block[2 * i + 1], block[2 * i]);
      next[half + i] = hn::ConcatOdd(Tag<T>(), block[2 * i + 1], block[2 * i]);
    }
    OARLOCK_UNROLL for (int i = 0; i < lanes<T>; ++i) block[i] = next[i];
  }
#endif
}

enum class Direction { in, out };

/// Moves `count` neighbouring elements, at most a vector's worth, from `offset` in each lane's matrix.
template <Direction direction, class T>
HWY_INLINE void move_block(const LaneOperand& operand, Index offset, Line<T> line, Index count) {
  const FirstLanes<Tag<T>> part(count);
  const bool is_whole = count == lanes<T>;
  T* base = static_cast<T*>(operand.base) + offset;
  const Index next_group = operand.next_group;
  Vec<T> block[lanes<T>];
  OARLOCK_UNROLL for (int i = 0; i < lanes<T>; ++i) {
    if constexpr (direction == Direction::in) {
      const T* from = base + operand.offsets[i];
      prefetch_to_l2(from + next_group);
      block[i] = is_whole ? load(from) : part.load(from);
    } else {
      block[i] = line[HWY_MIN(i, count - 1)];
    }
  }
  transpose<T>(block);
  OARLOCK_UNROLL for (int i = 0; i < lanes<T>; ++i) {
    if constexpr (direction == Direction::in) {
      if (i < count) line[i] = block[i];
    } else {
      T* to = base + operand.offsets[i];
      prefetch_to_l2(to + next_group);
      is_whole ? store(block[i], to) : part.store(block[i], to);
    }
  }
}

template <Direction direction, class Element, class T>
HWY_INLINE void move_element(const LaneOperand& operand, Index offset, Vec<T>& vector) {
  T* values = reinterpret_cast<T*>(&vector);
  OARLOCK_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) {
    Element& element = operand.matrix<Element>(lane)[offset];
    if constexpr (direction == Direction::in) {
      values[lane] = static_cast<T>(element);
    } else {
      element = static_cast<Element>(values[lane]);
    }
  }
}

template <Direction direction, class T>
HWY_INLINE void move_run(const LaneOperand& operand, Index offset, Line<T> line) {
  Index done = 0;
  for (; done + lanes<T> <= line.size; done += lanes<T>)
    move_block<direction>(operand, offset + done, line.from(done), lanes<T>);
  if (line.size - done > lanes<T> / 4)
    return move_block<direction>(operand, offset + done, line.from(done), line.size - done);
  for (; done < line.size; ++done) move_element<direction, T, T>(operand, offset + done, line[done]);
}

HWY_INLINE bool runs_down_columns(const LaneOperand& operand) {
  return operand.columns == 1 || (operand.row_stride == 1 && operand.column_stride != 1 && operand.rows > 1);
}

template <Direction direction, class T>
HWY_NOINLINE void move_matrix(const LaneOperand& operand, const Matrix<T>& matrix) {
  const bool transposed = runs_down_columns(operand);
  Matrix<T> runs = transposed ? matrix.t() : matrix;
  const Index run_stride = transposed ? operand.column_stride : operand.row_stride;
  const Index stride = transposed ? operand.row_stride : operand.column_stride;
  if (stride == 1 && run_stride == runs.columns && runs.row_step == runs.columns * runs.column_step) {
    runs.columns *= runs.rows;
    runs.rows = 1;
  }
  for (Index run = 0; run < runs.rows; ++run) {
    const Line<T> line = runs.row(run);
    const Index offset = run * run_stride;
    if (stride == 1) {
      move_run<direction>(operand, offset, line);
    } else {
      for (Index i = 0; i < line.size; ++i)
        move_element<direction, T, T>(operand, offset + i * stride, line[i]);
    }
  }
}

/// A kernel's way to its operands, its scratch memory and its statuses.
template <class T>
class Group {
 public:
  HWY_INLINE explicit Group(LaneGroup& group) : group_(group), free_(static_cast<Vec<T>*>(group.scratch)) {}

  HWY_INLINE Line<T> line(Index size) {
    free_ += size;
    return {free_ - size, size, 1};
  }

  HWY_INLINE Matrix<T> matrix(Index rows, Index columns) {
    // With a row step of 16 vectors, a column would fall in too few sets of the cache.
    const Index row_step = columns % 16 == 0 ? columns + 1 : columns;
    return {line(rows * row_step).data, rows, columns, row_step, 1};
  }

  /// Laid out in the operand's order, so that a dense matrix moves as one run.
  HWY_INLINE Matrix<T> like(const LaneOperand& operand) {
    return runs_down_columns(operand) ? matrix(operand.columns, operand.rows).t()
                                      : matrix(operand.rows, operand.columns);
  }
  HWY_INLINE Matrix<T> like_output(int index) { return like(group_.outputs[index]); }

  HWY_INLINE Matrix<T> read(int index) {
    const Matrix<T> result = like(group_.inputs[index]);
    move_matrix<Direction::in>(group_.inputs[index], result);
    return result;
  }

  /// The first input, transposed if need be so that the triangle with the data is the lower.
  HWY_INLINE Matrix<T> read_as_lower() { return flip_if_upper(read(0)); }
  HWY_INLINE Matrix<T> flip_if_upper(Matrix<T> a) const { return group_.upper ? a.t() : a; }

  HWY_INLINE void write(int index, const Matrix<T>& result) const {
    if (result.rows > 0) move_matrix<Direction::out>(group_.outputs[index], result);
  }

  template <Direction direction>
  HWY_INLINE static void move_integers(const LaneOperand& operand, Line<T> values) {
    for (Index i = 0; i < values.size; ++i)
      move_element<direction, std::int32_t, T>(operand, i * operand.row_stride, values[i]);
  }

  /// A lane keeps its first failure.
  HWY_INLINE void report(Mask<T> failed, Status status) const {
    if (!any<T>(failed)) return;
    group_.has_failure = true;
    T flags[lanes<T>];
    store(hn::IfThenElseZero(failed, all<T>(1)), flags);
    for (int lane = 0; lane < lanes<T>; ++lane) {
      if (flags[lane] != 0 && group_.statuses[lane] == Status::ok) group_.statuses[lane] = status;
    }
  }

 private:
  LaneGroup& group_;
  Vec<T>* free_;
};

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
