/* Dense layers. */
#ifndef OARLOCK_C_LAYERS_H
#define OARLOCK_C_LAYERS_H

#include "oarlock/c/products.h"
#include "oarlock/c/weights.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Their numbers are apart from those of storages and dtypes, so that a mix-up is refused. */
enum {
  OARLOCK_ARITHMETIC_FULL,
  OARLOCK_ARITHMETIC_BF16 = 201,
  OARLOCK_ARITHMETIC_INT8,
  OARLOCK_ARITHMETIC_INT16
};

typedef struct oarlock_linear_options {
  size_t size;
  const oarlock_view* bias; /* [outputs], or NULL */
  double alpha;
  double beta;
  int32_t activation;
  int32_t arithmetic;
} oarlock_linear_options;
#define OARLOCK_LINEAR_OPTIONS_INIT \
  { sizeof(oarlock_linear_options), NULL, 1, 0, OARLOCK_ACTIVATION_NONE, OARLOCK_ARITHMETIC_FULL }

/* y = activation(alpha·x·Wᵀ + beta·y + bias), for x [..., inputs] and y [..., outputs]. */
OARLOCK_C_API oarlock_status oarlock_linear(const oarlock_view* x, const oarlock_weight* weight,
                                            const oarlock_view* y, const oarlock_linear_options* options,
                                            const oarlock_context* context);

OARLOCK_C_API oarlock_status oarlock_linear_transposed(const oarlock_view* dy, const oarlock_weight* weight,
                                                       const oarlock_view* dx,
                                                       const oarlock_product_options* options,
                                                       const oarlock_context* context);

/* With a weight for each sequence. */
OARLOCK_C_API oarlock_status oarlock_ragged_linear(const oarlock_view* x, oarlock_offsets offsets,
                                                   const oarlock_weight* const* weights,
                                                   const oarlock_view* y,
                                                   const oarlock_linear_options* options,
                                                   const oarlock_context* context);

typedef struct oarlock_linear_layer {
  const oarlock_weight* weight;
  const oarlock_view* y;
  const oarlock_linear_options* options;
} oarlock_linear_layer;

OARLOCK_C_API oarlock_status oarlock_multi_linear(const oarlock_view* x, const oarlock_linear_layer* layers,
                                                  size_t count, const oarlock_context* context);

/* The gate of gpt-oss, which takes the place of silu. */
typedef struct oarlock_clamped_gate {
  double limit, alpha, offset;
} oarlock_clamped_gate;
#define OARLOCK_CLAMPED_GATE_INIT \
  { 7, 1.702, 1 }

typedef struct oarlock_gated_options {
  size_t size;
  const oarlock_view* gate_bias; /* [outputs], or NULL */
  const oarlock_view* up_bias;
  int32_t activation;
  int32_t arithmetic;
  const oarlock_clamped_gate* clamp; /* or NULL */
} oarlock_gated_options;
#define OARLOCK_GATED_OPTIONS_INIT \
  { sizeof(oarlock_gated_options), NULL, NULL, OARLOCK_ACTIVATION_SILU, OARLOCK_ARITHMETIC_FULL, NULL }

OARLOCK_C_API oarlock_status oarlock_gated_linear(const oarlock_view* x, const oarlock_weight* gate,
                                                  const oarlock_weight* up, const oarlock_view* y,
                                                  const oarlock_gated_options* options,
                                                  const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
