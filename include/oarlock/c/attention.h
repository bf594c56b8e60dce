/* Attention and its cache. */
#ifndef OARLOCK_C_ATTENTION_H
#define OARLOCK_C_ATTENTION_H

#include "oarlock/c/weights.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct oarlock_attention_options {
  size_t size;
  const oarlock_view* mask; /* or NULL */
  double scale;             /* 0 for 1 / sqrt(head_size) */
  int64_t window;           /* 0 for none */
  int32_t has_scale;        /* If not 0, even a scale of 0 is used. */
  int32_t causal;
  double softcap;                   /* 0 for none */
  const oarlock_view* sinks;        /* [heads], or NULL */
  const oarlock_view* alibi_slopes; /* [heads], or NULL */
  int32_t arithmetic;               /* OARLOCK_ARITHMETIC_FULL or _INT16 */
  int32_t reads_q8_0;
  const oarlock_view* key_rows;    /* i32 [keys], or NULL */
  const oarlock_view* key_ranges;  /* i32 [queries, 2], or NULL */
  const oarlock_view* mask_scales; /* [heads], or NULL */
} oarlock_attention_options;
#define OARLOCK_ATTENTION_OPTIONS_INIT                                                                    \
  {                                                                                                       \
    sizeof(oarlock_attention_options), NULL, 0, 0, 0, 0, 0, NULL, NULL, OARLOCK_ARITHMETIC_FULL, 0, NULL, \
        NULL, NULL                                                                                        \
  }

/* Operands are [..., heads, tokens, head_size]. */
OARLOCK_C_API oarlock_status oarlock_attention(const oarlock_view* q, const oarlock_view* k,
                                               const oarlock_view* v, const oarlock_view* out,
                                               const oarlock_attention_options* options,
                                               const oarlock_context* context);

/* Operands are [rows, heads, head_size]. */
OARLOCK_C_API oarlock_status oarlock_ragged_attention(const oarlock_view* q, oarlock_offsets query_offsets,
                                                      const oarlock_view* k, const oarlock_view* v,
                                                      oarlock_offsets key_offsets, const oarlock_view* out,
                                                      const oarlock_attention_options* options,
                                                      const oarlock_context* context);

/* A KeyValueCache */
typedef struct oarlock_cache oarlock_cache;

typedef struct oarlock_cache_options {
  size_t size;
  int64_t value_size; /* 0 for the head size */
  int64_t window;     /* 0 for none */
  int64_t start;
} oarlock_cache_options;
#define OARLOCK_CACHE_OPTIONS_INIT \
  { sizeof(oarlock_cache_options), 0, 0, 0 }

/* `storage` is OARLOCK_STORAGE_F32, _F16, _BF16 or _INT8. */
OARLOCK_C_API oarlock_status oarlock_cache_create(int64_t heads, int64_t head_size, int64_t capacity,
                                                  int32_t storage, oarlock_cache** cache);
OARLOCK_C_API oarlock_status oarlock_cache_create_with(int64_t heads, int64_t head_size, int64_t capacity,
                                                       int32_t storage, const oarlock_cache_options* options,
                                                       oarlock_cache** cache);
OARLOCK_C_API oarlock_status oarlock_cache_clone(const oarlock_cache* cache, oarlock_cache** copy);
OARLOCK_C_API void oarlock_cache_free(oarlock_cache* cache);
OARLOCK_C_API oarlock_status oarlock_cache_append(oarlock_cache* cache, const oarlock_view* keys,
                                                  const oarlock_view* values, const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_cache_truncate(oarlock_cache* cache, int64_t tokens);
OARLOCK_C_API oarlock_status oarlock_cache_read(const oarlock_cache* cache, const oarlock_view* keys,
                                                const oarlock_view* values);

/* The tokens of its sequence, and those that a window has dropped; or -1 for NULL. */
OARLOCK_C_API int64_t oarlock_cache_size(const oarlock_cache* cache);
OARLOCK_C_API int64_t oarlock_cache_start(const oarlock_cache* cache);

/* With one cache, or one for each sequence of q [sequences, heads, tokens, head_size]. */
OARLOCK_C_API oarlock_status oarlock_cached_attention(const oarlock_view* q,
                                                      const oarlock_cache* const* caches, size_t count,
                                                      const oarlock_view* out,
                                                      const oarlock_attention_options* options,
                                                      const oarlock_context* context);

/* These take a cache for each sequence, and operands [rows, heads, size]. */
OARLOCK_C_API oarlock_status oarlock_ragged_append(oarlock_cache* const* caches, size_t count,
                                                   const oarlock_view* keys, const oarlock_view* values,
                                                   oarlock_offsets offsets, const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_ragged_cached_attention(
    const oarlock_view* q, oarlock_offsets query_offsets, const oarlock_cache* const* caches, size_t count,
    const oarlock_view* out, const oarlock_attention_options* options, const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
