#pragma once

#include <array>

#include "core/checks.hpp"
#include "core/convert.hpp"
#include "core/shapes.hpp"
#include "kernels/vector.hpp"
#include "threads/parallel.hpp"

namespace oarlock {

/// The elements of plain arithmetic that pay for waking a thread.
inline constexpr Index elements_per_thread = 32768;

/// Whether two operands are the same plain array on the CPU, but for their addresses.
inline bool are_flat_twins(const ConstView& x, const ConstView& y) {
  return x.is_contiguous() && x.dtype() == y.dtype() && x.place().is_cpu() && x.size() == y.size() &&
         x.rank() == y.rank() && (__builtin_expect(x.rank() == 1, 1) || x.shape() == y.shape());
}

/// Whether y is a plain f32 or f64 array on the CPU, with from 1 to `most` elements.
inline bool is_flat(const ConstView& y, Index most) {
  return y.is_contiguous() && is_f32_or_f64(y.dtype()) && y.place().is_cpu() && y.size() > 0 &&
         y.size() <= most;
}

/// Checks an input of an elementwise operation against the output, and returns its strides once broadcast.
Dims checked_input_strides(const Checks& checks, const char* name, const ConstView& x, const ConstView& y);

/// `converter`, through a SIMD kernel where there is one.
class Conversion {
 public:
  Conversion(Isa isa, DType from, DType to)
      : plain_(converter(from, to)),
        vectors_(kernels::copy_kernels(isa).converter(from, to)),
        from_bytes_(bytes_of(from)),
        to_bytes_(bytes_of(to)) {}

  void operator()(const void* from, Index from_stride, void* to, Index to_stride, Index count) const {
    const Index done =
        vectors_ != nullptr && from_stride == 1 && to_stride == 1 ? vectors_(from, to, count) : 0;
    plain_(advance(from, done * from_bytes_), from_stride, advance(to, done * to_bytes_), to_stride,
           count - done);
  }

 private:
  ConvertRun plain_;
  kernels::ConvertVectors vectors_;
  Index from_bytes_;
  Index to_bytes_;
};

/// A walk over an output and two inputs, in the order that suits the output's memory. An input that runs
/// across that order, as in a transpose, is taken in thin strips so that its cache lines are used up.
class ElementWalk {
 public:
  using Offsets = LoopNest<3>::Offsets;
  enum Operand { output, first, second };

  ElementWalk(const ConstView& y, const Dims& first_strides, const Dims& second_strides);

  const LoopNest<3>& nest() const { return nest_; }
  Index stride(Operand operand) const { return nest_.inner_stride()[operand]; }

  /// Covers every element with calls `visit(offsets, length)`, on up to `threads` threads.
  template <class Visitor>
  void run(const ContextState& context, int threads, const Visitor& visit) const {
    if (!is_in_strips_) {
      return parallel_ranges(context, threads, nest_.count(), cache_line,
                             [&](Index begin, Index end) { nest_.for_each_run(begin, end, visit); });
    }
    const LoopNest<3> rows = nest_.outer();
    const Index length = nest_.inner_length();
    parallel_ranges(context, threads, rows.count(), strip, [&](Index begin, Index end) {
      for (Index top = begin; top < end; top += strip) {
        const Index height = std::min(strip, end - top);
        std::array<Offsets, strip> starts;
        for (Index row = 0; row < height; ++row) starts[row] = rows.offsets(top + row);
        for (Index left = 0; left < length; left += strip) {
          for (Index row = 0; row < height; ++row) {
            Offsets offsets = starts[row];
            for (const Operand operand : {output, first, second}) offsets[operand] += left * stride(operand);
            visit(offsets, std::min(strip, length - left));
          }
        }
      }
    });
  }

 private:
  static constexpr Index strip = 64;

  LoopNest<3> nest_;
  bool is_in_strips_ = false;
};

}  // namespace oarlock
