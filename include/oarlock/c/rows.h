/* Operations along one axis. */
#ifndef OARLOCK_C_ROWS_H
#define OARLOCK_C_ROWS_H

#include "oarlock/c/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oarlock_norm_options {
  size_t size;
  double eps;
  const oarlock_view* residual; /* Added to x first, or NULL. */
  const oarlock_view* sum;      /* Receives x + residual, or NULL. */
} oarlock_norm_options;
#define OARLOCK_NORM_OPTIONS_INIT \
  { sizeof(oarlock_norm_options), 1e-5, NULL, NULL }

/* The weight and the bias may be NULL. */
OARLOCK_C_API oarlock_status oarlock_rms_norm(const oarlock_view* x, const oarlock_view* weight,
                                              const oarlock_view* y, const oarlock_norm_options* options,
                                              const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_layer_norm(const oarlock_view* x, const oarlock_view* weight,
                                                const oarlock_view* bias, const oarlock_view* y,
                                                const oarlock_norm_options* options,
                                                const oarlock_context* context);

/* An axis of -1 is the last. */
OARLOCK_C_API oarlock_status oarlock_softmax(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                                             const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_log_softmax(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                                                 const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_sum(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_max(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_argmax(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                                            const oarlock_context* context);

/* Along the last axis. Both outputs are [..., k], and `indices` is i64. */
OARLOCK_C_API oarlock_status oarlock_top_k(const oarlock_view* x, const oarlock_view* values,
                                           const oarlock_view* indices, const oarlock_context* context);

typedef struct oarlock_rope_options {
  size_t size;
  const oarlock_view* frequencies; /* [pairs], or NULL for powers of the base */
  double base;
  int64_t interleaved;
} oarlock_rope_options;
#define OARLOCK_ROPE_OPTIONS_INIT \
  { sizeof(oarlock_rope_options), NULL, 10000, 0 }

OARLOCK_C_API oarlock_status oarlock_rope(const oarlock_view* x, const oarlock_view* positions,
                                          const oarlock_view* y, const oarlock_rope_options* options,
                                          const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
