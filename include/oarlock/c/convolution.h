/* Convolution and pooling. Images are [batch, channels, ...], with one to three more axes. An option that is
   an array has a number for each of those in order, and the rest are not read. */
#ifndef OARLOCK_C_CONVOLUTION_H
#define OARLOCK_C_CONVOLUTION_H

#include "oarlock/c/layers.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oarlock_convolution_pack_options {
  size_t size;
  int64_t storage;
  int64_t groups;
  int64_t transposed; /* If not 0, it is for oarlock_convolution_transposed. */
} oarlock_convolution_pack_options;
#define OARLOCK_CONVOLUTION_PACK_OPTIONS_INIT \
  { sizeof(oarlock_convolution_pack_options), OARLOCK_STORAGE_AS_GIVEN, 1, 0 }

/* `values` is [outputs, inputs / groups, ...], or [inputs, outputs / groups, ...] if it is transposed. */
OARLOCK_C_API oarlock_status oarlock_pack_convolution(const oarlock_view* values,
                                                      const oarlock_convolution_pack_options* options,
                                                      const oarlock_context* context,
                                                      oarlock_weight** weight);

/* The shape that a weight was packed from. `shape` has room for 5 numbers. */
OARLOCK_C_API oarlock_status oarlock_unpacked_shape(const oarlock_weight* weight, int64_t* shape,
                                                    size_t* rank);

typedef struct oarlock_convolution_options {
  size_t size;
  const oarlock_view* scale;    /* [outputs], or NULL */
  const oarlock_view* bias;     /* [outputs], or NULL */
  const oarlock_view* residual; /* of y's shape, or NULL */
  int32_t activation;
  int32_t arithmetic;
  int64_t stride[3];
  int64_t dilation[3];
  int64_t padding[3];
  const int64_t* end_padding; /* NULL if it is as `padding` */
  int64_t output_padding[3];
} oarlock_convolution_options;
#define OARLOCK_CONVOLUTION_OPTIONS_INIT                                                                     \
  {                                                                                                          \
    sizeof(oarlock_convolution_options), NULL, NULL, NULL, OARLOCK_ACTIVATION_NONE, OARLOCK_ARITHMETIC_FULL, \
        {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, NULL, {                                                             \
      0, 0, 0                                                                                                \
    }                                                                                                        \
  }

OARLOCK_C_API oarlock_status oarlock_convolution(const oarlock_view* x, const oarlock_weight* weight,
                                                 const oarlock_view* y,
                                                 const oarlock_convolution_options* options,
                                                 const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_convolution_transposed(const oarlock_view* x,
                                                            const oarlock_weight* weight,
                                                            const oarlock_view* y,
                                                            const oarlock_convolution_options* options,
                                                            const oarlock_context* context);
/* Each shape has `rank` numbers. */
OARLOCK_C_API oarlock_status oarlock_convolution_shape(const int64_t* x_shape, size_t rank,
                                                       const oarlock_weight* weight,
                                                       const oarlock_convolution_options* options,
                                                       int64_t* y_shape);

typedef struct oarlock_pool_options {
  size_t size;
  int64_t kernel[3];
  const int64_t* stride; /* NULL if it is as `kernel` */
  int64_t dilation[3];
  int64_t padding[3];
  const int64_t* end_padding; /* NULL if it is as `padding` */
  int32_t ceil_mode;
  int32_t counts_padding;
} oarlock_pool_options;
#define OARLOCK_POOL_OPTIONS_INIT \
  { sizeof(oarlock_pool_options), {0, 0, 0}, NULL, {1, 1, 1}, {0, 0, 0}, NULL, 0, 1 }

OARLOCK_C_API oarlock_status oarlock_max_pool(const oarlock_view* x, const oarlock_view* y,
                                              const oarlock_pool_options* options,
                                              const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_average_pool(const oarlock_view* x, const oarlock_view* y,
                                                  const oarlock_pool_options* options,
                                                  const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_pool_shape(const int64_t* x_shape, size_t rank,
                                                const oarlock_pool_options* options, int64_t* y_shape);

#ifdef __cplusplus
}
#endif

#endif
