#include "kernels/rows.hpp"

#include <algorithm>

#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// Enough cache lines on their way to keep a core's memory requests busy.
constexpr Index lines_ahead = 128;

template <class T, class Function>
HWY_INLINE void combine(const RowPair& pair, Index width, const Function& f) {
  auto* to = static_cast<T*>(pair.to);
  const auto* from = static_cast<const T*>(pair.from);
  Index done = 0;
  for (; done + lanes<T> <= width; done += lanes<T>) store(f(load(to + done), load(from + done)), to + done);
  if (done < width) {
    const FirstLanes<Tag<T>> last(width - done);
    last.store(f(last.load(to + done), last.load(from + done)), to + done);
  }
}

HWY_INLINE void prefetch_row(const void* row, Index bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(row);
  std::uintptr_t line = start / cache_line * cache_line;
  do {
    prefetch_to_l2(reinterpret_cast<const void*>(line));
    line += cache_line;
  } while (line < start + bytes);
}

template <class T, RowOperation Operation>
void apply(const RowPair* pairs, Index count, Index width, double scale) {
  using V = Vec<T>;
  const V alpha = splat(static_cast<T>(scale));
  // The hardware takes over within a long row.
  const Index bytes = std::min<Index>(width * sizeof(T), lines_ahead * cache_line);
  const Index ahead = std::min<Index>(32, lines_ahead / ceil_div(bytes, cache_line));
  for (Index next = 0; next < count + ahead; ++next) {
    if (next < count) {
      prefetch_row(pairs[next].to, bytes);
      if (Operation != RowOperation::axpy) prefetch_row(pairs[next].from, bytes);
    }
    if (next < ahead) continue;
    const RowPair pair = pairs[next - ahead];
    combine<T>(pair, width, [&](V to, V from) {
      switch (Operation) {
        case RowOperation::subtract: return to - from;
        case RowOperation::multiply: return to * from;
        case RowOperation::divide: return to / from;
        case RowOperation::axpy: return fma(alpha, from, to);
        default: return from;
      }
    });
  }
}

template <class T>
constexpr RowsTable::value_type kernels_for{apply<T, RowOperation::assign>, apply<T, RowOperation::subtract>,
                                            apply<T, RowOperation::multiply>, apply<T, RowOperation::divide>,
                                            apply<T, RowOperation::axpy>};

}  // namespace

constinit const RowsTable rows_table{kernels_for<float>, kernels_for<double>};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
