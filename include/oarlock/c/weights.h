/* Packed weights. */
#ifndef OARLOCK_C_WEIGHTS_H
#define OARLOCK_C_WEIGHTS_H

#include "oarlock/c/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oarlock_weight oarlock_weight;

enum {
  OARLOCK_STORAGE_AS_GIVEN,
  OARLOCK_STORAGE_EXACT,
  OARLOCK_STORAGE_F64,
  OARLOCK_STORAGE_F32,
  OARLOCK_STORAGE_BF16,
  OARLOCK_STORAGE_F16,
  OARLOCK_STORAGE_INT8,
  OARLOCK_STORAGE_INT4,
  OARLOCK_STORAGE_INT16,
  OARLOCK_STORAGE_INT6,
  OARLOCK_STORAGE_INT5,
  OARLOCK_STORAGE_INT3,
  OARLOCK_STORAGE_INT2,
  OARLOCK_STORAGE_IQ4,
  OARLOCK_STORAGE_FP4
};
enum {
  OARLOCK_SCALE_TYPE_F32,
  OARLOCK_SCALE_TYPE_F16 = 301,
  OARLOCK_SCALE_TYPE_TWO_LEVEL,
  OARLOCK_SCALE_TYPE_TWO_LEVEL_NIBBLES,
  OARLOCK_SCALE_TYPE_E8M0
};

/* As C++'s StorageTraits. `arithmetic` is one of the OARLOCK_ARITHMETIC_ constants. */
typedef struct oarlock_storage_traits {
  int64_t bits, is_integer, has_groups, arithmetic, file_version, default_group;
  int64_t reserved[2]; /* 0 */
} oarlock_storage_traits;

OARLOCK_C_API oarlock_status oarlock_traits_of(int64_t storage, oarlock_storage_traits* traits);

typedef struct oarlock_pack_options {
  size_t size;
  int64_t storage;
  /* The rest are for the storages that have groups. */
  int64_t group_size; /* The inputs that share a scale; 0 for the default, -1 for all */
  int64_t scale_type;
  int32_t search_scales;           /* If not 0, several scales are tried for each group. */
  int32_t zero_points;             /* If not 0, each group gets a zero point. */
  const oarlock_view* calibration; /* XᵀX [inputs, inputs] for sample activations X, or NULL */
} oarlock_pack_options;
#define OARLOCK_PACK_OPTIONS_INIT \
  { sizeof(oarlock_pack_options), OARLOCK_STORAGE_AS_GIVEN, 0, OARLOCK_SCALE_TYPE_F32, 0, 0, NULL }

/* `values` is [outputs, inputs]. */
OARLOCK_C_API oarlock_status oarlock_pack(const oarlock_view* values, const oarlock_pack_options* options,
                                          const oarlock_context* context, oarlock_weight** weight);
/* Element [o, i] is (values[o, i] - zero_points[o, g])·scales[o, g]. The four views after `scales` are those
   of C++'s QuantizedWeight, and each may be NULL. */
OARLOCK_C_API oarlock_status oarlock_pack_quantized(
    const oarlock_view* values, const oarlock_view* scales, const oarlock_view* zero_points,
    const oarlock_view* offsets, const oarlock_view* scale_factors, const oarlock_view* offset_factors,
    const oarlock_pack_options* options, const oarlock_context* context, oarlock_weight** weight);
OARLOCK_C_API void oarlock_weight_free(oarlock_weight* weight);

/* Each gives -1 for NULL. */
OARLOCK_C_API int64_t oarlock_weight_outputs(const oarlock_weight* weight);
OARLOCK_C_API int64_t oarlock_weight_inputs(const oarlock_weight* weight);
OARLOCK_C_API int32_t oarlock_weight_storage(const oarlock_weight* weight);

OARLOCK_C_API oarlock_status oarlock_unpack(const oarlock_weight* weight, const oarlock_view* out,
                                            const oarlock_context* context);
/* `ids` is [count] i64, and `out` is [count, inputs]. */
OARLOCK_C_API oarlock_status oarlock_gather_rows(const oarlock_weight* table, const oarlock_view* ids,
                                                 const oarlock_view* out, const oarlock_context* context);

/* All that is needed to read a packed weight's bytes. */
typedef struct oarlock_layout {
  int64_t storage, outputs, inputs, group_size, has_zero_points, version, scale_type, has_offsets;
  /* As in C++'s KernelLayout. They are 0 unless the weight is a convolution's. */
  int32_t kernel[3], groups, is_transposed;
  int32_t reserved[3]; /* 0 */
} oarlock_layout;

OARLOCK_C_API oarlock_status oarlock_packed_layout(const oarlock_view* values,
                                                   const oarlock_pack_options* options,
                                                   const oarlock_context* context, oarlock_layout* layout);
OARLOCK_C_API oarlock_status oarlock_packed_size(const oarlock_layout* layout, size_t* bytes);
OARLOCK_C_API oarlock_status oarlock_weight_layout(const oarlock_weight* weight, oarlock_layout* layout);
OARLOCK_C_API oarlock_status oarlock_weight_bytes(const oarlock_weight* weight, const void** data,
                                                  size_t* bytes);

/* With these two the memory is the caller's, is aligned to 8 bytes, and must outlive the weight. */
OARLOCK_C_API oarlock_status oarlock_pack_into(const oarlock_view* values, void* memory, size_t bytes,
                                               const oarlock_pack_options* options,
                                               const oarlock_context* context, oarlock_weight** weight);
OARLOCK_C_API oarlock_status oarlock_weight_borrow(const void* memory, size_t bytes,
                                                   const oarlock_layout* layout, oarlock_weight** weight);

OARLOCK_C_API oarlock_status oarlock_weight_clone(const oarlock_weight* weight, oarlock_weight** copy);
OARLOCK_C_API oarlock_status oarlock_repack(const oarlock_view* values, oarlock_weight* weight,
                                            const oarlock_context* context);

/* Any output may be NULL. */
OARLOCK_C_API oarlock_status oarlock_unpack_quantized(const oarlock_weight* weight,
                                                      const oarlock_view* values, const oarlock_view* scales,
                                                      const oarlock_view* zero_points,
                                                      const oarlock_view* offsets,
                                                      const oarlock_context* context);

/* Matrices in GGUF's formats. `type` is ggml's number, and a type that makes no weight is unsupported. */
OARLOCK_C_API oarlock_status oarlock_gguf_layout(uint32_t type, int64_t outputs, int64_t inputs,
                                                 oarlock_layout* layout);
/* `memory` is as for oarlock_pack_into, or NULL for a weight that has its own. */
OARLOCK_C_API oarlock_status oarlock_pack_gguf(uint32_t type, int64_t outputs, int64_t inputs,
                                               const void* rows, size_t rows_bytes, void* memory,
                                               size_t memory_bytes, const oarlock_context* context,
                                               oarlock_weight** weight);
OARLOCK_C_API oarlock_status oarlock_unpack_gguf(const oarlock_weight* weight, uint32_t type, void* rows,
                                                 size_t rows_bytes, const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
