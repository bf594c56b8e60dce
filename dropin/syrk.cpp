#include <array>

#include "products.hpp"

namespace oarlock::dropin {
namespace {

/// A block on the diagonal is computed whole, so it should be small.
constexpr Index largest_diagonal_block = 48;

/// Computes the lower triangle by halves: two triangles, and one rectangle between them.
template <class T>
void lower_triangle(const ConstView& a, const View& c, const ProductOptions& options) {
  const Index n = c.shape(0);
  if (n > largest_diagonal_block) {
    const Index half = (n / 2 + 15) / 16 * 16;
    const ConstView top = a.slice(0, 0, half);
    const ConstView bottom = a.slice(0, half, n);
    lower_triangle<T>(top, c.slice(0, 0, half).slice(1, 0, half), options);
    // Whichever way round has contiguous rows.
    const View between = c.slice(0, half, n).slice(1, 0, half);
    const bool turns = between.stride(1) != 1;
    multiply({turns ? top : bottom}, {(turns ? bottom : top).t()}, turns ? between.t() : between, options);
    return lower_triangle<T>(bottom, c.slice(0, half, n).slice(1, half, n), options);
  }
  std::array<T, largest_diagonal_block * largest_diagonal_block> block;
  block[0] = 0;  // Or g++ takes the view for a read of memory that is not set.
  multiply({a}, {a.t()}, view(block.data(), {n, n}), {options.alpha});
  const auto beta = static_cast<T>(options.beta.real());
  for (Index row = 0; row < n; ++row) {
    for (Index column = 0; column <= row; ++column) {
      T& target = c.data<T>()[row * c.strides()[0] + column * c.strides()[1]];
      const T sum = block[static_cast<std::size_t>(row * n + column)];
      target = beta == 0 ? sum : sum + beta * target;
    }
  }
}

}  // namespace

void syrk(DType dtype, int layout, int triangle, Index n, Index k, const Operand& a, const Operand& c,
          const ProductOptions& options) {
  const int position = !is_layout(layout)                                 ? 0
                       : triangle != CblasUpper && triangle != CblasLower ? 1
                       : !a.has_valid_trans()                             ? 2
                       : n < 0                                            ? 3
                       : k < 0                                            ? 4
                       : !a.has_valid_ld(layout, n, k)                    ? 7
                       : !c.has_valid_ld(layout, n, n)                    ? 10
                                                                          : -1;
  if (position >= 0) return report_bad_argument(dtype, "SYRK", position);
  if (options.alpha.real() == 0) k = 0;  // An input that is not read may be null.
  if (n == 0 || (k == 0 && options.beta.real() == 1)) return;
  guarded([&] { return c.view(dtype, layout, n, n); },
          [&](const View& whole) {
            const HonestFlags flags([&] { return whole; });
            const View lower = triangle == CblasLower ? whole : whole.t();
            const View rows = a.view(dtype, layout, n, k);
            (dtype == DType::f32 ? lower_triangle<float> : lower_triangle<double>)(rows, lower, options);
          });
}

}  // namespace oarlock::dropin
