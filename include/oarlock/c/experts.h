/* Mixtures of experts. */
#ifndef OARLOCK_C_EXPERTS_H
#define OARLOCK_C_EXPERTS_H

#include "oarlock/c/layers.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oarlock_indexed_options {
  size_t size;
  const oarlock_view* bias; /* [experts, outputs], or NULL */
  int32_t activation;
  int32_t arithmetic;
  const int64_t* ignore_index; /* or NULL */
} oarlock_indexed_options;
#define OARLOCK_INDEXED_OPTIONS_INIT \
  { sizeof(oarlock_indexed_options), NULL, OARLOCK_ACTIVATION_NONE, OARLOCK_ARITHMETIC_FULL, NULL }

OARLOCK_C_API oarlock_status oarlock_indexed_linear(const oarlock_view* x,
                                                    const oarlock_weight* const* weights, size_t experts,
                                                    const oarlock_view* indices, const oarlock_view* y,
                                                    const oarlock_indexed_options* options,
                                                    const oarlock_context* context);

enum { OARLOCK_UP_SEPARATE, OARLOCK_UP_SECOND_HALF, OARLOCK_UP_INTERLEAVED };

typedef struct oarlock_expert_options {
  size_t size;
  const oarlock_view* gate_bias; /* Each is [experts, its weight's outputs], or NULL. */
  const oarlock_view* up_bias;
  const oarlock_view* down_bias;
  int32_t activation;
  int32_t arithmetic;
  const oarlock_clamped_gate* clamp; /* or NULL */
  int64_t up_layout;
  const int64_t* ignore_index; /* or NULL */
} oarlock_expert_options;
#define OARLOCK_EXPERT_OPTIONS_INIT                                                                     \
  {                                                                                                     \
    sizeof(oarlock_expert_options), NULL, NULL, NULL, OARLOCK_ACTIVATION_SILU, OARLOCK_ARITHMETIC_FULL, \
        NULL, OARLOCK_UP_SEPARATE, NULL                                                                 \
  }

/* Each list has a weight for each expert. `up` is NULL if the gate holds it. */
OARLOCK_C_API oarlock_status oarlock_gated_experts(const oarlock_view* x, const oarlock_weight* const* gate,
                                                   const oarlock_weight* const* up,
                                                   const oarlock_weight* const* down, size_t experts,
                                                   const oarlock_view* indices, const oarlock_view* scores,
                                                   const oarlock_view* y,
                                                   const oarlock_expert_options* options,
                                                   const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
