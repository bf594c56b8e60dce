/* Oarlock's C API, in C99. docs/c-api.md describes it, and the C++ headers describe each operation. */
#ifndef OARLOCK_OARLOCK_H
#define OARLOCK_OARLOCK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OARLOCK_C_API __attribute__((visibility("default")))

/* Failure. A call that fails writes no output, and sets a handle that it would have made to NULL. */

typedef int32_t oarlock_status;
enum {
  OARLOCK_OK = 0,
  OARLOCK_INVALID_ARGUMENT = 1,
  OARLOCK_SHAPE_MISMATCH = 2,
  OARLOCK_TYPE_MISMATCH = 3,
  OARLOCK_PLACE_MISMATCH = 4,
  OARLOCK_OVERLAP = 5,
  OARLOCK_OVERFLOW = 6,
  OARLOCK_OUT_OF_RANGE = 7,
  OARLOCK_OUT_OF_MEMORY = 8,
  OARLOCK_READ_ONLY = 9,
  OARLOCK_UNSUPPORTED = 10,
  OARLOCK_UNAVAILABLE = 11,
  OARLOCK_IO = 12,
  OARLOCK_BAD_FILE = 13,
  OARLOCK_NUMERICAL = 14,
  OARLOCK_DEVICE = 15,
  OARLOCK_UNEXPECTED = 255 /* An exception that is not Oarlock's, as from a host's executor. */
};

/* The message of this thread's last failure, valid until its next one. Never NULL. */
OARLOCK_C_API const char* oarlock_last_error(void);

/* "major.minor.patch" */
OARLOCK_C_API const char* oarlock_version(void);

/* Views */

enum {
  OARLOCK_F32,
  OARLOCK_F64,
  OARLOCK_BF16,
  OARLOCK_F16,
  OARLOCK_C64,
  OARLOCK_C128,
  OARLOCK_I8,
  OARLOCK_U8,
  OARLOCK_I16,
  OARLOCK_U16,
  OARLOCK_I32,
  OARLOCK_U32,
  OARLOCK_I64,
  OARLOCK_U64,
  OARLOCK_BOOL
};
enum { OARLOCK_CPU, OARLOCK_CUDA };
enum { OARLOCK_MAX_RANK = 8 };

/* A window on the caller's memory. Strides count elements. Only a call's output is written through. */
typedef struct oarlock_view {
  const void* data;
  int32_t dtype;
  int32_t rank;
  int32_t place;
  int32_t device;
  int64_t shape[OARLOCK_MAX_RANK];
  int64_t strides[OARLOCK_MAX_RANK];
} oarlock_view;

/* Row-major views on the CPU. They are checked by the call that takes them. */
OARLOCK_C_API oarlock_view oarlock_array(const void* data, int32_t dtype, int32_t rank, const int64_t* shape);
OARLOCK_C_API oarlock_view oarlock_vector(const void* data, int32_t dtype, int64_t length);
OARLOCK_C_API oarlock_view oarlock_matrix(const void* data, int32_t dtype, int64_t rows, int64_t columns);
/* Swaps the last two axes. A view with fewer is returned as it is. */
OARLOCK_C_API oarlock_view oarlock_transposed(const oarlock_view* view);

/* Each options struct begins with its own size, so that fields can be appended. Start from its _INIT. NULL
   options mean the defaults, and a NULL context means the default one. */

/* Contexts */

typedef struct oarlock_context oarlock_context;
typedef void (*oarlock_task)(void* argument, int index);

/* A host's thread pool. */
typedef struct oarlock_executor {
  size_t size;
  void* state;
  /* How many tasks can usefully run at once. */
  int (*concurrency)(void* state);
  /* Calls task(argument, index) once for each index in [0, count), on any threads, and then returns. */
  void (*run)(void* state, int count, oarlock_task task, void* argument);
} oarlock_executor;

typedef struct oarlock_context_options {
  size_t size;
  const char* backend;              /* "native", a vendor's name or a path; NULL for the default */
  const oarlock_executor* executor; /* Copied. Its state must outlive the context. */
  void* stream;                     /* A cudaStream_t */
  int32_t threads;                  /* 0 for the default */
  int32_t device;                   /* The stream's CUDA device, or -1 */
} oarlock_context_options;
#define OARLOCK_CONTEXT_OPTIONS_INIT \
  { sizeof(oarlock_context_options), NULL, NULL, NULL, 0, -1 }

OARLOCK_C_API oarlock_status oarlock_context_create(const oarlock_context_options* options,
                                                    oarlock_context** context);
OARLOCK_C_API void oarlock_context_free(oarlock_context* context);

/* Products: c = alpha·a·b + beta·c */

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

/* Packed weights */

typedef struct oarlock_weight oarlock_weight;

enum {
  OARLOCK_STORAGE_AS_GIVEN,
  OARLOCK_STORAGE_EXACT,
  OARLOCK_STORAGE_F64,
  OARLOCK_STORAGE_F32,
  OARLOCK_STORAGE_BF16,
  OARLOCK_STORAGE_F16,
  OARLOCK_STORAGE_INT8,
  OARLOCK_STORAGE_INT4
};

typedef struct oarlock_pack_options {
  size_t size;
  int64_t storage;
  int64_t group_size; /* int8 and int4: the inputs that share a scale; 0 for the default */
} oarlock_pack_options;
#define OARLOCK_PACK_OPTIONS_INIT \
  { sizeof(oarlock_pack_options), OARLOCK_STORAGE_AS_GIVEN, 0 }

/* `values` is [outputs, inputs]. */
OARLOCK_C_API oarlock_status oarlock_pack(const oarlock_view* values, const oarlock_pack_options* options,
                                          const oarlock_context* context, oarlock_weight** weight);
/* Element [o, i] is (values[o, i] - zero_points[o, g])·scales[o, g]. `zero_points` may be NULL. */
OARLOCK_C_API oarlock_status oarlock_pack_quantized(const oarlock_view* values, const oarlock_view* scales,
                                                    const oarlock_view* zero_points,
                                                    const oarlock_pack_options* options,
                                                    const oarlock_context* context, oarlock_weight** weight);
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

enum {
  OARLOCK_ACTIVATION_NONE,
  OARLOCK_ACTIVATION_RELU,
  OARLOCK_ACTIVATION_GELU,
  OARLOCK_ACTIVATION_GELU_TANH,
  OARLOCK_ACTIVATION_SILU,
  OARLOCK_ACTIVATION_TANH,
  OARLOCK_ACTIVATION_SIGMOID
};
enum { OARLOCK_ARITHMETIC_FULL, OARLOCK_ARITHMETIC_BF16, OARLOCK_ARITHMETIC_INT8 };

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

/* Model files */

typedef struct oarlock_model oarlock_model;

/* Give either a weight or a tensor, and NULL for the other. */
typedef struct oarlock_save_item {
  const char* name;
  const oarlock_weight* weight;
  const oarlock_view* tensor;
} oarlock_save_item;

OARLOCK_C_API oarlock_status oarlock_save(const char* path, const oarlock_save_item* items, size_t count);

typedef struct oarlock_load_options {
  size_t size;
  int32_t map;    /* If 0, the file is read into memory. */
  int32_t verify; /* If not 0, all data is checked against the file's checksums. */
} oarlock_load_options;
#define OARLOCK_LOAD_OPTIONS_INIT \
  { sizeof(oarlock_load_options), 1, 0 }

OARLOCK_C_API oarlock_status oarlock_load(const char* path, const oarlock_load_options* options,
                                          oarlock_model** model);
OARLOCK_C_API void oarlock_model_free(oarlock_model* model);

/* The entries, in the order of their names. Past the last, these give NULL and 0. */
OARLOCK_C_API size_t oarlock_model_count(const oarlock_model* model);
OARLOCK_C_API const char* oarlock_model_name(const oarlock_model* model, size_t index);
OARLOCK_C_API int32_t oarlock_model_is_packed(const oarlock_model* model, size_t index);

/* The caller frees the weight, which may outlive the model. */
OARLOCK_C_API oarlock_status oarlock_model_weight(const oarlock_model* model, const char* name,
                                                  oarlock_weight** weight);
/* The view is read-only, and valid until the model is freed. */
OARLOCK_C_API oarlock_status oarlock_model_tensor(const oarlock_model* model, const char* name,
                                                  oarlock_view* tensor);

#ifdef __cplusplus
}
#endif

#endif
