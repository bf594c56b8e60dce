// The rest of what PaddlePaddle looks up in libmklml_intel.so. It calls each name with no check for null.

#include <cmath>
#include <complex>

#include "entry_points.hpp"
#include "trsm.hpp"

using namespace oarlock;

namespace {

using dropin::Index;

template <class T, class Operation, class Plain>
void unary(Index n, const T* x, T* y, const Operation& operation, const Plain& plain) {
  dropin::elementwise(
      n, x, x, y,
      [&](const ConstView& in, const ConstView&, const View& out, const Context& context) {
        operation(in, out, context);
      },
      [&](T value, T) { return plain(value); });
}

template <class T>
T sum_of_magnitudes(Index n, const T* x, Index increment) {
  double sum = 0;
  if (n > 0 && increment > 0 &&
      !dropin::library_does([&] { sum = asum(view(x, {n}, {increment}), dropin::context()); })) {
    for (Index i = 0; i < n; ++i) sum += std::abs(x[i * increment]);
  }
  return static_cast<T>(sum);
}

template <class T>
std::size_t position_of_largest(Index n, const T* x, Index increment) {
  Index best = 0;
  if (n > 0 && increment > 0 &&
      !dropin::library_does([&] { best = iamax(view(x, {n}, {increment}), dropin::context()); })) {
    for (Index i = 1; i < n && !std::isnan(x[best * increment]); ++i) {
      if (!(std::abs(x[i * increment]) <= std::abs(x[best * increment]))) best = i;
    }
  }
  return static_cast<std::size_t>(best);
}

/// c = alpha·op(a)·b + beta·c, for a general zero-based CSR matrix a [m, k] and row-major b and c.
template <class T>
void csrmm(const char* trans, Index m, Index n, Index k, T alpha, const char* description, const T* values,
           const int* columns, const int* begins, const int* ends, const T* b, Index ldb, T beta, T* c,
           Index ldc) {
  const int position = dropin::trans_of(trans) == 0                     ? 1
                       : m < 0                                          ? 2
                       : n < 0                                          ? 3
                       : k < 0                                          ? 4
                       : description[0] != 'G' || description[3] != 'C' ? 6
                       : ldb < n                                        ? 12
                       : ldc < n                                        ? 15
                                                                        : 0;
  if (position != 0) return dropin::report_bad_argument(dtype_of<T>, "CSRMM", position);
  const bool is_transposed = dropin::trans_of(trans) != CblasNoTrans;
  for (Index row = 0; row < (is_transposed ? k : m); ++row) {
    if (beta == 0) std::fill_n(c + row * ldc, n, T{0});
    if (beta != 0 && beta != 1) dropin::scal(n, beta, c + row * ldc, 1);
  }
  for (Index row = 0; row < m; ++row) {
    for (Index entry = begins[row] - begins[0]; entry < ends[row] - begins[0]; ++entry) {
      const Index column = columns[entry];
      dropin::axpy(n, alpha * values[entry], b + (is_transposed ? row : column) * ldb, 1,
                   c + (is_transposed ? column : row) * ldc, 1);
    }
  }
}

}  // namespace

/// Working memory is bounded and is kept for the next call.
OARLOCK_EXPORT void MKL_Free_Buffers() {}

OARLOCK_EXPORT int MKL_Get_Max_Threads() {
  int threads = 1;
  dropin::guarded([&] { threads = dropin::context().threads(); });
  return threads;
}

#define REAL_ROUTINES(t, T)                                                                                  \
  OARLOCK_EXPORT void v##t##Sub(int n, const T* a, const T* b, T* y) {                                       \
    dropin::elementwise(n, a, b, y, sub, std::minus());                                                      \
  }                                                                                                          \
  OARLOCK_EXPORT void v##t##Div(int n, const T* a, const T* b, T* y) {                                       \
    dropin::elementwise(n, a, b, y, oarlock::div, std::divides());                                           \
  }                                                                                                          \
  OARLOCK_EXPORT void v##t##Exp(int n, const T* x, T* y) {                                                   \
    unary(n, x, y, oarlock::exp, [](T v) { return std::exp(v); });                                           \
  }                                                                                                          \
  OARLOCK_EXPORT void v##t##Sqr(int n, const T* x, T* y) {                                                   \
    unary(n, x, y, square, [](T v) { return v * v; });                                                       \
  }                                                                                                          \
  OARLOCK_EXPORT void v##t##Inv(int n, const T* x, T* y) {                                                   \
    unary(n, x, y, reciprocal, [](T v) { return 1 / v; });                                                   \
  }                                                                                                          \
  OARLOCK_EXPORT void vm##t##Erf(int n, const T* x, T* y, std::int64_t /*mode*/) {                           \
    unary(n, x, y, oarlock::erf, [](T v) { return std::erf(v); });                                           \
  }                                                                                                          \
  OARLOCK_EXPORT void v##t##Powx(int n, const T* x, T exponent, T* y) {                                      \
    unary(                                                                                                   \
        n, x, y,                                                                                             \
        [=](const ConstView& in, const View& out, const Context& context) {                                  \
          pow(in, exponent, out, context);                                                                   \
        },                                                                                                   \
        [=](T v) { return std::pow(v, exponent); });                                                         \
  }                                                                                                          \
  OARLOCK_EXPORT T cblas_##t##asum(int n, const T* x, int incx) { return sum_of_magnitudes(n, x, incx); }    \
  OARLOCK_EXPORT size_t cblas_i##t##amax(int n, const T* x, int incx) {                                      \
    return position_of_largest(n, x, incx);                                                                  \
  }                                                                                                          \
  OARLOCK_EXPORT void cblas_##t##trsm(int layout, int side, int uplo, int trans, int diagonal, int m, int n, \
                                      T alpha, const T* a, int lda, T* b, int ldb) {                         \
    dropin::trsm(layout, side, uplo, diagonal, m, n, alpha, {a, lda, trans}, {b, ldb});                      \
  }                                                                                                          \
  OARLOCK_EXPORT void mkl_##t##csrmm(const char* trans, const int* m, const int* n, const int* k,            \
                                     const T* alpha, const char* description, const T* values,               \
                                     const int* columns, const int* begins, const int* ends, const T* b,     \
                                     const int* ldb, const T* beta, T* c, const int* ldc) {                  \
    csrmm(trans, *m, *n, *k, *alpha, description, values, columns, begins, ends, b, *ldb, *beta, c, *ldc);   \
  }
REAL_ROUTINES(s, float)
REAL_ROUTINES(d, double)

#define COMPLEX_ROUTINES(t, T)                                                                               \
  OARLOCK_EXPORT void cblas_##t##axpy(int n, const T* alpha, const T* x, int incx, T* y, int incy) {         \
    dropin::axpy(n, *alpha, x, incx, y, incy);                                                               \
  }                                                                                                          \
  OARLOCK_EXPORT void cblas_##t##copy(int n, const T* x, int incx, T* y, int incy) {                         \
    dropin::copy(n, x, incx, y, incy);                                                                       \
  }                                                                                                          \
  OARLOCK_EXPORT void cblas_##t##gemm(int layout, int transa, int transb, int m, int n, int k,               \
                                      const T* alpha, const T* a, int lda, const T* b, int ldb,              \
                                      const T* beta, T* c, int ldc) {                                        \
    dropin::gemm(                                                                                            \
        {dtype_of<T>, layout, m, n, k, {a, lda, transa}, {b, ldb, transb}, {c, ldc}, {*alpha, *beta}});      \
  }                                                                                                          \
  OARLOCK_EXPORT void cblas_##t##gemv(int layout, int trans, int m, int n, const T* alpha, const T* a,       \
                                      int lda, const T* x, int incx, const T* beta, T* y, int incy) {        \
    dropin::gemv(dtype_of<T>, layout, m, n, {a, lda, trans}, {x, incx}, {y, incy}, {*alpha, *beta});         \
  }                                                                                                          \
  OARLOCK_EXPORT void cblas_##t##gemm_batch(                                                                 \
      int layout, const int* transa, const int* transb, const int* m, const int* n, const int* k,            \
      const T* alpha, const void** a, const int* lda, const void** b, const int* ldb, const T* beta,         \
      void** c, const int* ldc, int group_count, const int* group_size) {                                    \
    dropin::gemm_batch(layout, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, group_count,    \
                       group_size);                                                                          \
  }                                                                                                          \
  OARLOCK_EXPORT void cblas_##t##trsm(int layout, int side, int uplo, int trans, int diagonal, int m, int n, \
                                      const T* alpha, const T* a, int lda, T* b, int ldb) {                  \
    dropin::trsm(layout, side, uplo, diagonal, m, n, *alpha, {a, lda, trans}, {b, ldb});                     \
  }
COMPLEX_ROUTINES(c, std::complex<float>)
COMPLEX_ROUTINES(z, std::complex<double>)
