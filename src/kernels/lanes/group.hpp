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
      const T* from = static_cast<T*>(advance(base, operand.offsets[i]));
      prefetch_to_l2(advance(from, next_group));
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
      T* to = static_cast<T*>(advance(base, operand.offsets[i]));
      prefetch_to_l2(advance(to, next_group));
      is_whole ? store(block[i], to) : part.store(block[i], to);
    }
  }
}

template <Direction direction, class Stored, class T>
HWY_INLINE void move_element(const LaneOperand& operand, Index offset, Vec<T>& vector) {
  T* values = reinterpret_cast<T*>(&vector);
  OARLOCK_UNROLL for (int lane = 0; lane < lanes<T>; ++lane) {
    Stored& element = operand.matrix<Stored>(lane)[offset];
    if constexpr (direction == Direction::in) {
      values[lane] = static_cast<T>(element);
    } else {
      element = static_cast<Stored>(values[lane]);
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

/// Where the rows of a real matrix lie in an operand, in real numbers.
struct Runs {
  Index offset, run_stride, stride;
};

template <Direction direction, class T>
HWY_NOINLINE void move_runs(const LaneOperand& operand, const Runs& place, const Matrix<T>& matrix) {
  const auto [first, run_stride, stride] = place;
  Matrix<T> runs = matrix;
  if (stride == 1 && run_stride == runs.columns && runs.row_step == runs.columns * runs.column_step) {
    runs.columns *= runs.rows;
    runs.rows = 1;
  }
  for (Index run = 0; run < runs.rows; ++run) {
    const Line<T> line = runs.row(run);
    const Index offset = first + run * run_stride;
    if (stride == 1) {
      move_run<direction>(operand, offset, line);
    } else {
      for (Index i = 0; i < line.size; ++i)
        move_element<direction, T, T>(operand, offset + i * stride, line[i]);
    }
  }
}

template <Direction direction, class T>
HWY_INLINE void move_matrix(const LaneOperand& operand, const Matrix<T>& matrix) {
  const bool transposed = runs_down_columns(operand);
  const Matrix<T> runs = transposed ? matrix.t() : matrix;
  const Index run_stride = transposed ? operand.column_stride : operand.row_stride;
  const Index stride = transposed ? operand.row_stride : operand.column_stride;
  if constexpr (is_complex<T>) {
    Reals<T>* parts = &runs.data->re;
    if (stride == 1 && runs.column_step == 1) {
      return move_runs<direction, Real<T>>(operand, {0, 2 * run_stride, 1},
                                           {parts, runs.rows, 2 * runs.columns, 2 * runs.row_step, 1});
    }
    for (const Index part : {0, 1}) {
      move_runs<direction, Real<T>>(
          operand, {part, 2 * run_stride, 2 * stride},
          {parts + part, runs.rows, runs.columns, 2 * runs.row_step, 2 * runs.column_step});
    }
  } else {
    move_runs<direction>(operand, {0, run_stride, stride}, runs);
  }
}

/// A kernel's way to its operands, its scratch memory and its statuses.
template <class T>
class Group {
  using R = Real<T>;

 public:
  HWY_INLINE explicit Group(LaneGroup& group) : group_(group), free_(group.scratch) {}

  template <class Item>
  HWY_INLINE Item* array(Index count) {
    auto* items = static_cast<Item*>(free_);
    free_ = items + count;
    return items;
  }

  template <class U = T>
  HWY_INLINE Line<U> line(Index size) {
    return {array<Element<U>>(size), size, 1};
  }
  HWY_INLINE Line<R> reals(Index size) { return line<R>(size); }

  template <class U = T>
  HWY_INLINE Matrix<U> matrix(Index rows, Index columns) {
    // With a row step of 16 vectors, a column would fall in too few sets of the cache.
    const Index row_step = columns % (is_complex<U> ? 8 : 16) == 0 ? columns + 1 : columns;
    return {line<U>(rows * row_step).data, rows, columns, row_step, 1};
  }

  /// Laid out in the operand's order, so that a dense matrix moves as one run.
  template <class U = T>
  HWY_INLINE Matrix<U> like(const LaneOperand& operand) {
    return runs_down_columns(operand) ? matrix<U>(operand.columns, operand.rows).t()
                                      : matrix<U>(operand.rows, operand.columns);
  }
  template <class U = T>
  HWY_INLINE Matrix<U> like_output(int index) {
    return like<U>(group_.outputs[index]);
  }

  HWY_INLINE bool is_lone() const { return group_.is_lone; }
  /// Whether the first input is still in scratch memory, as the last call left it.
  HWY_INLINE bool has_matrix() const { return group_.repeats_matrix; }

  HWY_INLINE Matrix<T> read(int index) {
    const Matrix<T> result = like(group_.inputs[index]);
    if (index > 0 || !has_matrix()) move_matrix<Direction::in>(group_.inputs[index], result);
    return result;
  }

  /// Transposed if need be, so that the triangle with the data is the lower.
  HWY_INLINE Matrix<T> read_as_lower(int index = 0) { return flip_if_upper(read(index)); }
  HWY_INLINE Matrix<T> flip_if_upper(Matrix<T> a) const { return group_.upper ? a.t() : a; }

  template <class U>
  HWY_INLINE void write(int index, const Matrix<U>& result) const {
    if (group_.outputs[index].rows > 0) move_matrix<Direction::out>(group_.outputs[index], result);
  }

  template <Direction direction>
  HWY_INLINE static void move_integers(const LaneOperand& operand, Line<R> values) {
    for (Index i = 0; i < operand.rows; ++i)
      move_element<direction, std::int32_t, R>(operand, i * operand.row_stride, values[i]);
  }

  /// A lane keeps its first failure.
  HWY_INLINE void report(Mask<T> failed, Status status) const {
    if (!any<T>(failed)) return;
    group_.has_failure = true;
    R flags[lanes<R>];
    store(hn::IfThenElseZero(failed, all<R>(1)), flags);
    for (int lane = 0; lane < lanes<R>; ++lane) {
      if (flags[lane] != 0 && group_.statuses[lane] == Status::ok) group_.statuses[lane] = status;
    }
  }

 private:
  LaneGroup& group_;
  void* free_;
};

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
