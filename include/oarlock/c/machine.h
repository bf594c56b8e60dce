/* Threads, back ends and devices. */
#ifndef OARLOCK_C_MACHINE_H
#define OARLOCK_C_MACHINE_H

#include "oarlock/c/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The default thread count. Setting 0 restores it. */
OARLOCK_C_API int32_t oarlock_num_threads(void);
OARLOCK_C_API oarlock_status oarlock_set_num_threads(int32_t threads);

/* The texts of these three structs are cut to fit, and always end with a zero. */

typedef struct oarlock_cpu {
  char name[128];
  char isa[16]; /* The best instruction set, such as "avx2" */
  int64_t usable_cpus;
  int64_t l2_cache_bytes;
} oarlock_cpu;

typedef struct oarlock_backend {
  char name[256];
  char path[1024];
  char version[256];
  char lapack_path[1024];
  int64_t integer_bits;
} oarlock_backend;

typedef struct oarlock_device {
  char name[256];
  int64_t memory_bytes;
  int64_t capability;
} oarlock_device;

OARLOCK_C_API oarlock_status oarlock_cpu_info(oarlock_cpu* info);
OARLOCK_C_API oarlock_status oarlock_backend_info(const char* backend, oarlock_backend* info);
OARLOCK_C_API oarlock_status oarlock_offer_backend(const char* name, const char* path);

/* These two write at most `room`, and give how many there are. */
OARLOCK_C_API oarlock_status oarlock_backends(oarlock_backend* list, size_t room, size_t* count);
OARLOCK_C_API oarlock_status oarlock_cuda_devices(oarlock_device* list, size_t room, size_t* count);

/* Copies between the CPU and a device. */
OARLOCK_C_API oarlock_status oarlock_transfer(const oarlock_view* from, const oarlock_view* to,
                                              const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_cuda_synchronize(const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_cuda_wait_for(const oarlock_context* producer,
                                                   const oarlock_context* waiter);

#ifdef __cplusplus
}
#endif

#endif
