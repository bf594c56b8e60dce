/* The C interface of liboarlock_blas.so: part of CBLAS, with MKL's batched and packed products. Include it
 * instead of cblas.h or mkl.h. Integers are 32-bit. */

#ifndef OARLOCK_BLAS_H
#define OARLOCK_BLAS_H

#include <stddef.h>

#ifdef __cplusplus
#define OARLOCK_BLAS_ENUM(name) enum name : int
extern "C" {
#else
#define OARLOCK_BLAS_ENUM(name) enum name
#endif

typedef OARLOCK_BLAS_ENUM(CBLAS_LAYOUT){CblasRowMajor = 101, CblasColMajor = 102} CBLAS_LAYOUT;
typedef OARLOCK_BLAS_ENUM(CBLAS_TRANSPOSE){CblasNoTrans = 111, CblasTrans = 112,
                                           CblasConjTrans = 113} CBLAS_TRANSPOSE;
typedef OARLOCK_BLAS_ENUM(CBLAS_UPLO){CblasUpper = 121, CblasLower = 122} CBLAS_UPLO;
typedef OARLOCK_BLAS_ENUM(CBLAS_STORAGE){CblasPacked = 151} CBLAS_STORAGE;
typedef OARLOCK_BLAS_ENUM(CBLAS_IDENTIFIER){CblasAMatrix = 161, CblasBMatrix = 162} CBLAS_IDENTIFIER;
typedef CBLAS_LAYOUT CBLAS_ORDER;

#undef OARLOCK_BLAS_ENUM

#pragma GCC visibility push(default)

/* "major.minor.patch". Look this symbol up to learn whether the library is in a process. */
const char* oarlock_blas_version(void);

/* Limits the threads of later calls from any thread. 0 restores the default. */
void MKL_Set_Num_Threads(int threads);

void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb, int m, int n, int k,
                 float alpha, const float* a, int lda, const float* b, int ldb, float beta, float* c,
                 int ldc);
void cblas_dgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb, int m, int n, int k,
                 double alpha, const double* a, int lda, const double* b, int ldb, double beta, double* c,
                 int ldc);
void cblas_sgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, float alpha, const float* a,
                 int lda, const float* x, int incx, float beta, float* y, int incy);
void cblas_dgemv(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE trans, int m, int n, double alpha, const double* a,
                 int lda, const double* x, int incx, double beta, double* y, int incy);
void cblas_ssyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k, float alpha,
                 const float* a, int lda, float beta, float* c, int ldc);
void cblas_dsyrk(CBLAS_LAYOUT layout, CBLAS_UPLO uplo, CBLAS_TRANSPOSE trans, int n, int k, double alpha,
                 const double* a, int lda, double beta, double* c, int ldc);
void cblas_saxpy(int n, float alpha, const float* x, int incx, float* y, int incy);
void cblas_daxpy(int n, double alpha, const double* x, int incx, double* y, int incy);
void cblas_scopy(int n, const float* x, int incx, float* y, int incy);
void cblas_dcopy(int n, const double* x, int incx, double* y, int incy);
void cblas_sscal(int n, float alpha, float* x, int incx);
void cblas_dscal(int n, double alpha, double* x, int incx);
float cblas_sdot(int n, const float* x, int incx, const float* y, int incy);
double cblas_ddot(int n, const double* x, int incx, const double* y, int incy);
void vsAdd(int n, const float* a, const float* b, float* y);
void vdAdd(int n, const double* a, const double* b, double* y);
void vsMul(int n, const float* a, const float* b, float* y);
void vdMul(int n, const double* a, const double* b, double* y);

/* a, b and c have an entry for each matrix, and the other arrays one for each group. */
void cblas_sgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE* transa, const CBLAS_TRANSPOSE* transb,
                       const int* m, const int* n, const int* k, const float* alpha, const float** a,
                       const int* lda, const float** b, const int* ldb, const float* beta, float** c,
                       const int* ldc, int group_count, const int* group_size);
void cblas_dgemm_batch(CBLAS_LAYOUT layout, const CBLAS_TRANSPOSE* transa, const CBLAS_TRANSPOSE* transb,
                       const int* m, const int* n, const int* k, const double* alpha, const double** a,
                       const int* lda, const double** b, const int* ldb, const double* beta, double** c,
                       const int* ldc, int group_count, const int* group_size);

void cblas_sgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb, int m,
                               int n, int k, float alpha, const float* a, int lda, int stridea,
                               const float* b, int ldb, int strideb, float beta, float* c, int ldc,
                               int stridec, int batch_size);
void cblas_dgemm_batch_strided(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb, int m,
                               int n, int k, double alpha, const double* a, int lda, int stridea,
                               const double* b, int ldb, int strideb, double beta, double* c, int ldc,
                               int stridec, int batch_size);

/* The bytes that pack needs, at any alignment. alloc returns as many, or null; release them with free below.
 */
size_t cblas_sgemm_pack_get_size(CBLAS_IDENTIFIER identifier, int m, int n, int k);
size_t cblas_dgemm_pack_get_size(CBLAS_IDENTIFIER identifier, int m, int n, int k);
float* cblas_sgemm_alloc(CBLAS_IDENTIFIER identifier, int m, int n, int k);
double* cblas_dgemm_alloc(CBLAS_IDENTIFIER identifier, int m, int n, int k);
void cblas_sgemm_free(float* packed);
void cblas_dgemm_free(double* packed);

/* Packs alpha times op(source). A packed A serves any n, and a packed B any m. The buffer may not be moved.
 */
void cblas_sgemm_pack(CBLAS_LAYOUT layout, CBLAS_IDENTIFIER identifier, CBLAS_TRANSPOSE trans, int m, int n,
                      int k, float alpha, const float* source, int ld, float* packed);
void cblas_dgemm_pack(CBLAS_LAYOUT layout, CBLAS_IDENTIFIER identifier, CBLAS_TRANSPOSE trans, int m, int n,
                      int k, double alpha, const double* source, int ld, double* packed);

/* C = op(A) op(B) + beta C, where transa, transb or both may be CblasPacked. */
void cblas_sgemm_compute(CBLAS_LAYOUT layout, int transa, int transb, int m, int n, int k, const float* a,
                         int lda, const float* b, int ldb, float beta, float* c, int ldc);
void cblas_dgemm_compute(CBLAS_LAYOUT layout, int transa, int transb, int m, int n, int k, const double* a,
                         int lda, const double* b, int ldb, double beta, double* c, int ldc);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
