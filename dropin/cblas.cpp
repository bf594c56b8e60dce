// What oarlock_blas.h declares. Both libraries have these.

#include <cstdlib>

#include "entry_points.hpp"

using namespace oarlock;

const char* oarlock_blas_version() { return OARLOCK_VERSION; }

void MKL_Set_Num_Threads(int threads) { dropin::set_threads(threads); }

#define CBLAS(name) cblas_##name
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_CBLAS_ROUTINES, CBLAS, int)

#define MKL_ROUTINES(NAME, t, T, Int)                                                                      \
  void v##t##Add(Int n, const T* a, const T* b, T* y) {                                                    \
    dropin::elementwise<T, dropin::BinaryOperation>(n, a, b, y, add, std::plus());                         \
  }                                                                                                        \
  void v##t##Mul(Int n, const T* a, const T* b, T* y) {                                                    \
    dropin::elementwise(n, a, b, y, mul, std::multiplies());                                               \
  }                                                                                                        \
  void NAME(t##gemm_batch)(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE* transa,                             \
                           const CBLAS_TRANSPOSE* transb, const Int* m, const Int* n, const Int* k,        \
                           const T* alpha, const T** a, const Int* lda, const T** b, const Int* ldb,       \
                           const T* beta, T** c, const Int* ldc, Int group_count, const Int* group_size) { \
    dropin::gemm_batch(layout, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, group_count,  \
                       group_size);                                                                        \
  }                                                                                                        \
  void NAME(t##gemm_batch_strided)(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb,    \
                                   Int m, Int n, Int k, T alpha, const T* a, Int lda, Int stridea,         \
                                   const T* b, Int ldb, Int strideb, T beta, T* c, Int ldc, Int stridec,   \
                                   Int batch_size) {                                                       \
    dropin::gemm_strided(                                                                                  \
        {dtype_of<T>, layout, m, n, k, {a, lda, transa}, {b, ldb, transb}, {c, ldc}, {alpha, beta}},       \
        batch_size, stridea, strideb, stridec);                                                            \
  }                                                                                                        \
  size_t NAME(t##gemm_pack_get_size)(CBLAS_IDENTIFIER identifier, Int m, Int n, Int k) {                   \
    return dropin::packed_bytes(dtype_of<T>, identifier, m, n, k);                                         \
  }                                                                                                        \
  T* NAME(t##gemm_alloc)(CBLAS_IDENTIFIER identifier, Int m, Int n, Int k) {                               \
    const size_t bytes = dropin::packed_bytes(dtype_of<T>, identifier, m, n, k);                           \
    return bytes == 0 ? nullptr : static_cast<T*>(std::malloc(bytes));                                     \
  }                                                                                                        \
  void NAME(t##gemm_free)(T * packed) { std::free(packed); }                                               \
  void NAME(t##gemm_pack)(CBLAS_LAYOUT layout, CBLAS_IDENTIFIER identifier, CBLAS_TRANSPOSE trans, Int m,  \
                          Int n, Int k, T alpha, const T* source, Int ld, T* packed) {                     \
    dropin::pack_operand(dtype_of<T>, layout, identifier, m, n, k, alpha, {source, ld, trans}, packed);    \
  }                                                                                                        \
  void NAME(t##gemm_compute)(CBLAS_LAYOUT layout, Int transa, Int transb, Int m, Int n, Int k, const T* a, \
                             Int lda, const T* b, Int ldb, T beta, T* c, Int ldc) {                        \
    dropin::gemm_compute(                                                                                  \
        {dtype_of<T>, layout, m, n, k, {a, lda, transa}, {b, ldb, transb}, {c, ldc}, {1, beta}});          \
  }
OARLOCK_IN_BOTH_PRECISIONS(MKL_ROUTINES, CBLAS, int)
