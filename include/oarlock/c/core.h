/* Failure, views and contexts. */
#ifndef OARLOCK_C_CORE_H
#define OARLOCK_C_CORE_H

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

/* Their numbers are apart from those of storages and arithmetics, so that a mix-up is refused. */
enum {
  OARLOCK_F32 = 100,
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

/* Each options struct begins with its own size. Start from its _INIT. NULL options mean the defaults, and a
   NULL context means the default one. */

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
  const char* lapack;               /* A vendor's name or a path for decompositions; NULL for the default */
  const char* isa;                  /* Caps the instruction set, as OARLOCK_ISA does; or NULL */
  int64_t allow_tf32;
} oarlock_context_options;
#define OARLOCK_CONTEXT_OPTIONS_INIT \
  { sizeof(oarlock_context_options), NULL, NULL, NULL, 0, -1, NULL, NULL, 0 }

OARLOCK_C_API oarlock_status oarlock_context_create(const oarlock_context_options* options,
                                                    oarlock_context** context);
OARLOCK_C_API void oarlock_context_free(oarlock_context* context);

enum {
  OARLOCK_ACTIVATION_NONE,
  OARLOCK_ACTIVATION_RELU,
  OARLOCK_ACTIVATION_GELU,
  OARLOCK_ACTIVATION_GELU_TANH,
  OARLOCK_ACTIVATION_SILU,
  OARLOCK_ACTIVATION_TANH,
  OARLOCK_ACTIVATION_SIGMOID,
  OARLOCK_ACTIVATION_RELU6,
  OARLOCK_ACTIVATION_HARDSWISH
};
/* A ragged batch lays its sequences end to end: sequence s is rows [starts[s], starts[s + 1]). */
typedef struct oarlock_offsets {
  const int64_t* starts; /* sequences + 1 of them */
  size_t sequences;
} oarlock_offsets;

#ifdef __cplusplus
}
#endif

#endif
