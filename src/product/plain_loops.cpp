#include "product/plain_loops.hpp"

#include <algorithm>
#include <array>

namespace oarlock {
namespace {

/// One strip of columns lies within a panel of a packed weight.
constexpr Index plain_strip = cache_line / sizeof(double);

template <class T>
T& plain_element(const Matrix& matrix, Index row, Index column) {
  return static_cast<T*>(matrix.data)[row * matrix.row_stride + column * matrix.column_stride];
}

Matrix columns_of_b(const Product& product, Index column) {
  const Panels* packed = product.packed;
  if (packed == nullptr) return product.b.from(0, column);
  return Matrix::by_rows(packed->value(column, 0), packed->dtype, cache_line);
}

template <class T>
void multiply_strips(const Product& product, const Part& part, bool is_triangle) {
  const auto alpha = static_cast<T>(product.epilogue.alpha), beta = static_cast<T>(product.epilogue.beta);
  for (Index first = 0; first < part.columns; first += plain_strip) {
    const Index width = std::min(plain_strip, part.columns - first);
    const Matrix b = columns_of_b(product, part.column + first);
    for (Index row = 0; row < part.rows; ++row) {
      std::array<double, plain_strip> sums{};
      for (Index step = part.step; step < part.step + part.depth; ++step) {
        const double left = plain_element<T>(product.a, part.row + row, step);
        for (Index j = 0; j < width; ++j) sums[j] += left * plain_element<T>(b, step, j);
      }
      for (Index j = 0; j < width; ++j) {
        T& result = plain_element<T>(product.c, part.row + row, part.column + first + j);
        result = static_cast<T>(alpha * sums[j] + (beta == 0 ? 0 : beta * result));
        if (is_triangle) plain_element<T>(product.c, part.column + first + j, part.row + row) = result;
      }
    }
  }
}

}  // namespace

bool suits_plain_loops(const Product& p) {
  const bool suits_b =
      p.packed == nullptr ? p.b.dtype == p.c.dtype : !p.backward && !p.packed->format().is_narrow();
  return is_f32_or_f64(p.c.dtype) && p.a.dtype == p.c.dtype && suits_b && !p.is_layer();
}

void multiply_in_plain_loops(const Product& computed, const Part& part, bool is_triangle) {
  (computed.c.dtype == DType::f32 ? multiply_strips<float> : multiply_strips<double>)(computed, part,
                                                                                      is_triangle);
}

}  // namespace oarlock
