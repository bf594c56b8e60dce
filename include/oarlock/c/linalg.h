/* Decompositions of stacks of matrices. Outputs follow inputs. */
#ifndef OARLOCK_C_LINALG_H
#define OARLOCK_C_LINALG_H

#include "oarlock/c/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What became of one matrix. */
enum {
  OARLOCK_MATRIX_OK,
  OARLOCK_MATRIX_SINGULAR,
  OARLOCK_MATRIX_NOT_POSITIVE_DEFINITE,
  OARLOCK_MATRIX_NOT_FINITE,
  OARLOCK_MATRIX_NOT_CONVERGED
};
enum { OARLOCK_LOWER, OARLOCK_UPPER };
enum { OARLOCK_TRANS_NONE, OARLOCK_TRANS_TRANSPOSE, OARLOCK_TRANS_CONJUGATE_TRANSPOSE };
enum { OARLOCK_GELSD, OARLOCK_GELSS, OARLOCK_GELSY, OARLOCK_GELS };

/* Each call reads the fields that its C++ options have. One that lacks trans or unit_diagonal refuses them.
 */
typedef struct oarlock_linalg_options {
  size_t size;
  /* i32 in the shape of the batch. If it is NULL, a failed matrix gives OARLOCK_NUMERICAL, with the others
   * written. */
  const oarlock_view* status;
  double rcond; /* -1 for the default */
  int32_t triangle;
  int32_t trans;
  int32_t unit_diagonal;
  int32_t full;
  int64_t driver;
} oarlock_linalg_options;
#define OARLOCK_LINALG_OPTIONS_INIT \
  { sizeof(oarlock_linalg_options), NULL, -1, OARLOCK_LOWER, OARLOCK_TRANS_NONE, 0, 0, OARLOCK_GELSD }

OARLOCK_C_API oarlock_status oarlock_lu_factor(const oarlock_view* a, const oarlock_view* factors,
                                               const oarlock_view* pivots,
                                               const oarlock_linalg_options* options,
                                               const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_lu_solve(const oarlock_view* factors, const oarlock_view* pivots,
                                              const oarlock_view* b, const oarlock_view* x,
                                              const oarlock_linalg_options* options,
                                              const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_lu_inv(const oarlock_view* factors, const oarlock_view* pivots,
                                            const oarlock_view* inverse,
                                            const oarlock_linalg_options* options,
                                            const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_solve(const oarlock_view* a, const oarlock_view* b,
                                           const oarlock_view* x, const oarlock_linalg_options* options,
                                           const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_inv(const oarlock_view* a, const oarlock_view* inverse,
                                         const oarlock_linalg_options* options,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_det(const oarlock_view* a, const oarlock_view* determinant,
                                         const oarlock_linalg_options* options,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_slogdet(const oarlock_view* a, const oarlock_view* sign,
                                             const oarlock_view* log_abs,
                                             const oarlock_linalg_options* options,
                                             const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_cholesky(const oarlock_view* a, const oarlock_view* factor,
                                              const oarlock_linalg_options* options,
                                              const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_cholesky_solve(const oarlock_view* factor, const oarlock_view* b,
                                                    const oarlock_view* x,
                                                    const oarlock_linalg_options* options,
                                                    const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_solve_triangular(const oarlock_view* a, const oarlock_view* b,
                                                      const oarlock_view* x,
                                                      const oarlock_linalg_options* options,
                                                      const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_eigh(const oarlock_view* a, const oarlock_view* values,
                                          const oarlock_view* vectors, const oarlock_linalg_options* options,
                                          const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_eigvalsh(const oarlock_view* a, const oarlock_view* values,
                                              const oarlock_linalg_options* options,
                                              const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_eigvals(const oarlock_view* a, const oarlock_view* values,
                                             const oarlock_linalg_options* options,
                                             const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_svd(const oarlock_view* a, const oarlock_view* u, const oarlock_view* s,
                                         const oarlock_view* vh, const oarlock_linalg_options* options,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_svdvals(const oarlock_view* a, const oarlock_view* s,
                                             const oarlock_linalg_options* options,
                                             const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_pinv(const oarlock_view* a, const oarlock_view* inverse,
                                          const oarlock_linalg_options* options,
                                          const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_expm(const oarlock_view* a, const oarlock_view* exponential,
                                          const oarlock_linalg_options* options,
                                          const oarlock_context* context);

/* q may be NULL. */
OARLOCK_C_API oarlock_status oarlock_qr(const oarlock_view* a, const oarlock_view* q, const oarlock_view* r,
                                        const oarlock_linalg_options* options,
                                        const oarlock_context* context);

/* vectors may be NULL. */
OARLOCK_C_API oarlock_status oarlock_generalized_eigh(const oarlock_view* a, const oarlock_view* b,
                                                      const oarlock_view* values, const oarlock_view* vectors,
                                                      const oarlock_linalg_options* options,
                                                      const oarlock_context* context);

/* vectors and left_vectors may be NULL. */
OARLOCK_C_API oarlock_status oarlock_eig(const oarlock_view* a, const oarlock_view* values,
                                         const oarlock_view* vectors, const oarlock_view* left_vectors,
                                         const oarlock_linalg_options* options,
                                         const oarlock_context* context);

/* residuals, rank and singular_values may be NULL. */
OARLOCK_C_API oarlock_status oarlock_lstsq(const oarlock_view* a, const oarlock_view* b,
                                           const oarlock_view* solution, const oarlock_view* residuals,
                                           const oarlock_view* rank, const oarlock_view* singular_values,
                                           const oarlock_linalg_options* options,
                                           const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
