#pragma once

#include "products.hpp"
#include "vectors.hpp"

// The standard routines, defined once for each spelling. NAME(gemm) gives a symbol, T is the element type and
// Int the caller's integer.

#define OARLOCK_EXPORT extern "C" [[gnu::visibility("default")]]

#define OARLOCK_CBLAS_ROUTINES(NAME, t, T, Int)                                                             \
  OARLOCK_EXPORT void NAME(t##gemm)(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,    \
                                    Int m, Int n, Int k, T alpha, const T* a, Int lda, const T* b, Int ldb, \
                                    T beta, T* c, Int ldc) {                                                \
    dropin::gemm(                                                                                           \
        {dtype_of<T>, layout, m, n, k, {a, lda, transa}, {b, ldb, transb}, {c, ldc}, {alpha, beta}});       \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##gemv)(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, Int m, Int n, T alpha,      \
                                    const T* a, Int lda, const T* x, Int incx, T beta, T* y, Int incy) {    \
    dropin::gemv(dtype_of<T>, layout, m, n, {a, lda, trans}, {x, incx}, {y, incy}, {alpha, beta});          \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##syrk)(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, Int n,     \
                                    Int k, T alpha, const T* a, Int lda, T beta, T* c, Int ldc) {           \
    dropin::syrk(dtype_of<T>, layout, uplo, n, k, {a, lda, trans}, {c, ldc}, {alpha, beta});                \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##axpy)(Int n, T alpha, const T* x, Int incx, T* y, Int incy) {                 \
    dropin::axpy(n, alpha, x, incx, y, incy);                                                               \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##copy)(Int n, const T* x, Int incx, T* y, Int incy) {                          \
    dropin::copy(n, x, incx, y, incy);                                                                      \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##scal)(Int n, T alpha, T * x, Int incx) { dropin::scal(n, alpha, x, incx); }   \
  OARLOCK_EXPORT T NAME(t##dot)(Int n, const T* x, Int incx, const T* y, Int incy) {                        \
    return dropin::dot(n, x, incx, y, incy);                                                                \
  }

// The hidden lengths of characters are left out, because many callers do not pass them.
#define OARLOCK_FORTRAN_ROUTINES(NAME, t, T, Int)                                                           \
  OARLOCK_EXPORT void NAME(t##gemm)(const char* transa, const char* transb, const Int* m, const Int* n,     \
                                    const Int* k, const T* alpha, const T* a, const Int* lda, const T* b,   \
                                    const Int* ldb, const T* beta, T* c, const Int* ldc) {                  \
    dropin::gemm({dtype_of<T>,                                                                              \
                  CblasColMajor,                                                                            \
                  *m,                                                                                       \
                  *n,                                                                                       \
                  *k,                                                                                       \
                  {a, *lda, dropin::trans_of(transa)},                                                      \
                  {b, *ldb, dropin::trans_of(transb)},                                                      \
                  {c, *ldc},                                                                                \
                  {*alpha, *beta}});                                                                        \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##gemv)(const char* trans, const Int* m, const Int* n, const T* alpha,          \
                                    const T* a, const Int* lda, const T* x, const Int* incx, const T* beta, \
                                    T* y, const Int* incy) {                                                \
    dropin::gemv(dtype_of<T>, CblasColMajor, *m, *n, {a, *lda, dropin::trans_of(trans)}, {x, *incx},        \
                 {y, *incy}, {*alpha, *beta});                                                              \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##syrk)(const char* uplo, const char* trans, const Int* n, const Int* k,        \
                                    const T* alpha, const T* a, const Int* lda, const T* beta, T* c,        \
                                    const Int* ldc) {                                                       \
    dropin::syrk(dtype_of<T>, CblasColMajor, dropin::triangle_of(uplo), *n, *k,                             \
                 {a, *lda, dropin::trans_of(trans)}, {c, *ldc}, {*alpha, *beta});                           \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##axpy)(const Int* n, const T* alpha, const T* x, const Int* incx, T* y,        \
                                    const Int* incy) {                                                      \
    dropin::axpy(*n, *alpha, x, *incx, y, *incy);                                                           \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##copy)(const Int* n, const T* x, const Int* incx, T* y, const Int* incy) {     \
    dropin::copy(*n, x, *incx, y, *incy);                                                                   \
  }                                                                                                         \
  OARLOCK_EXPORT void NAME(t##scal)(const Int* n, const T* alpha, T* x, const Int* incx) {                  \
    dropin::scal(*n, *alpha, x, *incx);                                                                     \
  }                                                                                                         \
  OARLOCK_EXPORT T NAME(t##dot)(const Int* n, const T* x, const Int* incx, const T* y, const Int* incy) {   \
    return dropin::dot(*n, x, *incx, y, *incy);                                                             \
  }

#define OARLOCK_IN_BOTH_PRECISIONS(ROUTINES, NAME, Int) \
  ROUTINES(NAME, s, float, Int)                         \
  ROUTINES(NAME, d, double, Int)
