#include "small_kernel.hpp"

#include <hwy/highway.h>

#include <limits>
#include <utility>

#define OARLOCK_UNROLL _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace oarlock::dropin::OARLOCK_ISA {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Index = std::int64_t;

/// With two vectors for each row, the sums leave a few registers for the operands.
constexpr int tallest = HWY_TARGET == HWY_AVX2 ? 5 : 8;

/// The tile of c from [row, column]. Its last vector may reach past c's last column.
template <class D, int Rows, int Vectors, class T = hn::TFromD<D>>
void multiply_tile(const SmallProduct<T>& p, Index row, Index column) {
  const D d;
  constexpr Index lanes = hn::MaxLanes(D());
  constexpr int last = Vectors - 1;
  const auto inside = hn::FirstN(d, static_cast<std::size_t>(p.n - column - last * lanes));
  // Zeros in the lanes outside would raise the invalid flag on meeting an infinity. A quiet NaN raises
  // nothing.
  const auto outside = hn::IfThenZeroElse(inside, hn::Set(d, std::numeric_limits<T>::quiet_NaN()));

  hn::Vec<D> sums[Rows][Vectors];
  OARLOCK_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(d);
  const T* a = p.a + row * p.a_row_step;
  const T* b = p.b + column;
  for (Index left = p.k; left > 0; --left, a += p.a_column_step, b += p.b_row_step) {
    const auto edge = hn::Or(hn::MaskedLoad(inside, d, b + last * lanes), outside);
    const auto first = last > 0 ? hn::LoadU(d, b) : edge;
    OARLOCK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const auto factor = hn::Set(d, a[r * p.a_row_step]);
      if (last > 0) sums[r][0] = hn::MulAdd(factor, first, sums[r][0]);
      sums[r][last] = hn::MulAdd(factor, edge, sums[r][last]);
    }
  }

  const auto alpha = hn::Set(d, p.alpha), beta = hn::Set(d, p.beta);
  const bool reads_c = p.beta != 0;
  const Index c_row_step = p.c_row_step;
  T* c = p.c + row * c_row_step + column;
  OARLOCK_UNROLL
  for (int r = 0; r < Rows; ++r, c += c_row_step) {
    auto first = alpha * sums[r][0], edge = alpha * sums[r][last];
    if (reads_c) {
      if (last > 0) first = hn::MulAdd(beta, hn::LoadU(d, c), first);
      edge = hn::MulAdd(beta, hn::Or(hn::MaskedLoad(inside, d, c + last * lanes), outside), edge);
    }
    if (last > 0) hn::StoreU(first, d, c);
    hn::BlendedStore(edge, inside, d, c + last * lanes);
  }
}

template <class D, int Vectors, class T, int... Heights>
HWY_INLINE void multiply_strip(const SmallProduct<T>& p, Index column,
                               std::integer_sequence<int, Heights...>) {
  static constexpr void (*tiles[])(const SmallProduct<T>&, Index,
                                   Index) = {multiply_tile<D, Heights + 1, Vectors>...};
  Index row = 0;
  while (p.m - row > tallest) {
    // The last two tiles share their rows evenly, since a low one has too few sums to hide their latency.
    const Index height = p.m - row < 2 * tallest ? (p.m - row) / 2 : tallest;
    tiles[height - 1](p, row, column);
    row += height;
  }
  tiles[p.m - row - 1](p, row, column);
}

template <class T>
HWY_INLINE void multiply_strips(const SmallProduct<T>& p) {
  using Whole = hn::ScalableTag<T>;
  constexpr Index lanes = hn::MaxLanes(Whole());
  constexpr auto heights = std::make_integer_sequence<int, tallest>();
  Index column = 0;
  for (; p.n - column > lanes; column += 2 * lanes) multiply_strip<Whole, 2>(p, column, heights);
  if (p.n - column > lanes / 2) return multiply_strip<Whole, 1>(p, column, heights);
  if (p.n - column > 0) multiply_strip<hn::Half<Whole>, 1>(p, column, heights);
}

}  // namespace

void multiply(const SmallProduct<float>& product) { multiply_strips(product); }
void multiply(const SmallProduct<double>& product) { multiply_strips(product); }

}  // namespace oarlock::dropin::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
