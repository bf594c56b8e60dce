/* Products: c = alpha·a·b + beta·c. */
#ifndef OARLOCK_C_PRODUCTS_H
#define OARLOCK_C_PRODUCTS_H

#include "oarlock/c/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oarlock_product_options {
  size_t size;
  double alpha;
  double beta;
} oarlock_product_options;
#define OARLOCK_PRODUCT_OPTIONS_INIT \
  { sizeof(oarlock_product_options), 1, 0 }

OARLOCK_C_API oarlock_status oarlock_gemm(const oarlock_view* a, const oarlock_view* b, const oarlock_view* c,
                                          const oarlock_product_options* options,
                                          const oarlock_context* context);
/* Leading axes are a batch, and broadcast. */
OARLOCK_C_API oarlock_status oarlock_matmul(const oarlock_view* a, const oarlock_view* b,
                                            const oarlock_view* c, const oarlock_product_options* options,
                                            const oarlock_context* context);

OARLOCK_C_API oarlock_status oarlock_gemv(const oarlock_view* a, const oarlock_view* x, const oarlock_view* y,
                                          const oarlock_product_options* options,
                                          const oarlock_context* context);

/* `shape` has room for OARLOCK_MAX_RANK sizes. */
OARLOCK_C_API oarlock_status oarlock_matmul_shape(const oarlock_view* a, const oarlock_view* b, int32_t* rank,
                                                  int64_t* shape);

typedef struct oarlock_gemm_arguments {
  oarlock_view a, b, c;
  double alpha, beta;
} oarlock_gemm_arguments;

OARLOCK_C_API oarlock_status oarlock_grouped_gemm(const oarlock_gemm_arguments* products, size_t count,
                                                  const oarlock_context* context);

/* A matmul that is checked and planned once. A run checks only its handle and the range of integer sums. */
typedef struct oarlock_prepared_product oarlock_prepared_product;

OARLOCK_C_API oarlock_status oarlock_prepared_product_create(const oarlock_view* a, const oarlock_view* b,
                                                             const oarlock_view* c,
                                                             const oarlock_product_options* options,
                                                             const oarlock_context* context,
                                                             oarlock_prepared_product** product);
OARLOCK_C_API oarlock_status oarlock_prepared_product_run(const oarlock_prepared_product* product,
                                                          const void* a, const void* b, void* c);
OARLOCK_C_API void oarlock_prepared_product_free(oarlock_prepared_product* product);

OARLOCK_C_API oarlock_status oarlock_ragged_matmul(const oarlock_view* x, oarlock_offsets offsets,
                                                   const oarlock_view* matrices, const oarlock_view* y,
                                                   const oarlock_product_options* options,
                                                   const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_ragged_scores_size(oarlock_offsets query_offsets,
                                                        oarlock_offsets key_offsets, int64_t heads,
                                                        int64_t* size);
OARLOCK_C_API oarlock_status oarlock_ragged_scores(const oarlock_view* queries, oarlock_offsets query_offsets,
                                                   const oarlock_view* keys, oarlock_offsets key_offsets,
                                                   const oarlock_view* scores,
                                                   const oarlock_product_options* options,
                                                   const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_ragged_combine(const oarlock_view* scores, oarlock_offsets query_offsets,
                                                    const oarlock_view* values, oarlock_offsets key_offsets,
                                                    const oarlock_view* out,
                                                    const oarlock_product_options* options,
                                                    const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
