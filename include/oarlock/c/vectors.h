/* Elementwise operations and reductions. */
#ifndef OARLOCK_C_VECTORS_H
#define OARLOCK_C_VECTORS_H

#include "oarlock/c/core.h"

#ifdef __cplusplus
extern "C" {
#endif

OARLOCK_C_API oarlock_status oarlock_fill(double value, const oarlock_view* y,
                                          const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_axpy(double alpha, const oarlock_view* x, const oarlock_view* y,
                                          const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_scale(double alpha, const oarlock_view* x, const oarlock_view* y,
                                           const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_add(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_sub(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_mul(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_div(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_copy(const oarlock_view* x, const oarlock_view* y,
                                          const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_square(const oarlock_view* x, const oarlock_view* y,
                                            const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_reciprocal(const oarlock_view* x, const oarlock_view* y,
                                                const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_exp(const oarlock_view* x, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_log(const oarlock_view* x, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_sqrt(const oarlock_view* x, const oarlock_view* y,
                                          const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_erf(const oarlock_view* x, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_pow(const oarlock_view* x, double exponent, const oarlock_view* y,
                                         const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_activate(int32_t activation, const oarlock_view* x,
                                              const oarlock_view* y, const oarlock_context* context);

OARLOCK_C_API oarlock_status oarlock_dot(const oarlock_view* x, const oarlock_view* y,
                                         const oarlock_context* context, double* result);
OARLOCK_C_API oarlock_status oarlock_asum(const oarlock_view* x, const oarlock_context* context,
                                          double* result);
OARLOCK_C_API oarlock_status oarlock_iamax(const oarlock_view* x, const oarlock_context* context,
                                           int64_t* result);

#ifdef __cplusplus
}
#endif

#endif
