#pragma once

#include <algorithm>
#include <array>

#include "core/checks.hpp"
#include "core/memory.hpp"
#include "core/shapes.hpp"
#include "threads/interruption.hpp"
#include "threads/parallel.hpp"
#include "weights/matrix.hpp"

// What the operations along one axis share: their checks, and a walk over rows.

namespace oarlock {

/// Halves are computed as f32.
constexpr DType computed_as(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

/// Checks the first operand, and returns the type to compute in.
inline DType check_rows_of_floats(const Checks& check, const ConstView& x) {
  check.given("x", x);
  check.rank_at_least("x", x, 1);
  check.on_cpu(x.place());
  if (!is_f32_or_f64(computed_as(x.dtype())))
    fail(ErrorCode::type_mismatch, "{}: x is {} but must be f64, f32, bf16 or f16", check.operation(),
         x.dtype());
  return computed_as(x.dtype());
}

inline void check_like(const Checks& check, const char* name, const ConstView& view, DType computed) {
  if (computed_as(view.dtype()) != computed) check.dtype(name, view, computed);
  check.place(name, view, Place::cpu());
}

inline void check_output_like(const Checks& check, const char* name, const View& output, const ConstView& x) {
  check.shape(name, output, x.shape());
  check_like(check, name, output, computed_as(x.dtype()));
  check.writable(name, output);
  check.same_or_apart("x", x, name, output);
}

/// Calls `use(rows)` with one contiguous row of each view, in the type that it is computed as. The first
/// `inputs` are read and the others written. All share the first one's leading axes; one that is not given
/// has null rows.
template <std::size_t Count, class Use>
void for_each_row(const std::array<ConstView, Count>& views, std::size_t inputs, double elements_per_thread,
                  const ContextState& context, const Use& use) {
  // A band of rows is staged at once, so that columns are transposed in whole vectors.
  constexpr Index tallest_band = 16;
  constexpr Index most_staged_elements = 65536;
  const int last = views[0].rank() - 1;
  LoopNest<Count> nest;
  for (int axis = 0; axis < last; ++axis) {
    std::array<Index, Count> steps{};
    for (std::size_t i = 0; i < Count; ++i) steps[i] = views[i] ? views[i].strides()[axis] : 0;
    nest.add_inner_axis(views[0].shape()[axis], steps);
  }
  const Index band = std::clamp<Index>(most_staged_elements / views[0].shape()[last], 1, tallest_band);
  const Index between_stops = std::max<Index>((Index{1} << 20) / views[0].shape()[last], 1);
  std::array<Matrix, Count> given{};
  std::array<Index, Count + 1> room{};  // Where each view's staged band begins, and the last ends.
  for (std::size_t i = 0; i < Count; ++i) {
    const Index length = views[i] ? views[i].shape()[last] : 0;
    if (length > 0)
      given[i] = Matrix::of(views[i], 2, nest.inner_stride()[i], length, views[i].strides()[last]);
    const bool is_staged = length > 0 && (given[i].column_stride != 1 || is_half(given[i].dtype));
    room[i + 1] =
        room[i] +
        (is_staged ? round_up(band * length * bytes_of(computed_as(given[i].dtype)), cache_line) : 0);
  }

  const int threads = threads_for(context, static_cast<double>(views[0].size()), elements_per_thread);
  parallel_ranges(context, threads, nest.count(), 1, [&](Index begin, Index end) {
    const Scratch scratch(room[Count]);
    nest.for_each_run(begin, end, [&](const auto& offsets, Index count) {
      const Index height = room[Count] == 0 ? between_stops : band;
      for (Index first = 0; first < count; first += height) {
        const Index rows = std::min(height, count - first);
        stop_if_interrupted(static_cast<double>(rows * views[0].shape()[last]));
        const auto in_place = [&](std::size_t i) { return given[i].moved(offsets[i]).from(first, 0); };
        const auto staged = [&](std::size_t i) {
          return Matrix{scratch.data() + room[i], computed_as(given[i].dtype), views[i].shape()[last], 1};
        };
        std::array<void*, Count> row{};
        std::array<Index, Count> steps{};
        for (std::size_t i = 0; i < Count; ++i) {
          const bool is_staged = room[i + 1] > room[i];
          const Matrix matrix = is_staged ? staged(i) : in_place(i);
          if (is_staged && i < inputs) copy_matrix(context.isa, in_place(i), matrix, rows, matrix.row_stride);
          row[i] = matrix.data;
          steps[i] = matrix.row_bytes();
        }
        for (Index left = rows; left > 0; --left) {
          use(row);
          for (std::size_t i = 0; i < Count; ++i) row[i] = advance(row[i], steps[i]);
        }
        for (std::size_t i = inputs; i < Count; ++i) {
          if (room[i + 1] > room[i])
            copy_matrix(context.isa, staged(i), in_place(i), rows, staged(i).row_stride);
        }
      }
    });
  });
}

}  // namespace oarlock
