#include "backends/cuda/plugin/strict_cuda.hpp"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cusolverDn.h>

#include <algorithm>
#include <cstdint>
#include <map>

#include "backends/cuda/plugin/device_code.hpp"

/// Each stream's steps are counted, and a clock holds the latest of each that is known to have ended.
using Clock = std::map<cudaStream_t, int>;

struct CUevent_st {
  Clock clock;
};

struct cusolverDnContext {
  cudaStream_t stream = nullptr;
  cudaStream_t last_user = nullptr;
  int last_step = 0;
};

namespace {

thread_local int current_device = 0;
thread_local bool has_context = false;
std::map<cudaStream_t, Clock> clocks;
int allocations = 0;
char memory = 0;

/// Work that uses the handle's own memory must come after the last that did.
cusolverStatus_t queue_work(cusolverDnHandle_t handle) {
  Clock& clock = clocks[handle->stream];
  if (clock[handle->last_user] < handle->last_step) return CUSOLVER_STATUS_EXECUTION_FAILED;
  handle->last_user = handle->stream;
  handle->last_step = ++clock[handle->stream];
  return CUSOLVER_STATUS_SUCCESS;
}

cudaError_t allocate(void** block) {
  ++allocations;
  *block = &memory;
  return cudaSuccess;
}

cudaError_t release() {
  --allocations;
  return cudaSuccess;
}

cusolverStatus_t ask_for_squares(std::int64_t order, std::size_t* device_bytes, std::size_t* host_bytes) {
  *device_bytes = static_cast<std::size_t>(32 * order * order);
  *host_bytes = 0;
  return CUSOLVER_STATUS_SUCCESS;
}

}  // namespace

int oarlock::test::live_allocations() { return allocations; }

// What nvcc compiles is left out.
namespace oarlock::cuda {

cudaError_t launch_kernel(const Kernel&, Index, cudaStream_t) { return cudaErrorNotSupported; }

cudaError_t sort_pairs(void*, std::size_t&, const Order&, const Order&, int, cudaStream_t) {
  return cudaErrorNotSupported;
}

cudaError_t inclusive_sum(void*, std::size_t&, const std::int32_t*, std::int32_t*, Index, cudaStream_t) {
  return cudaErrorNotSupported;
}

}  // namespace oarlock::cuda

// The headers give these C linkage.
// NOLINTBEGIN(readability-identifier-naming)

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  has_context = true;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "refused"; }
const char* cublasGetStatusString(cublasStatus_t) { return "refused"; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  *value = device != oarlock::test::device_without_pools;
  return attribute == cudaDevAttrMemoryPoolsSupported ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (properties->location.id == oarlock::test::device_without_pools) return cudaErrorNotSupported;
  *pool = reinterpret_cast<cudaMemPool_t>(&memory);
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMalloc(void** block, std::size_t) { return allocate(block); }
cudaError_t cudaFree(void*) { return release(); }

cudaError_t cudaMallocFromPoolAsync(void** block, std::size_t, cudaMemPool_t pool, cudaStream_t) {
  return pool != nullptr ? allocate(block) : cudaErrorInvalidValue;
}

cudaError_t cudaFreeAsync(void*, cudaStream_t) {
  return current_device == oarlock::test::device_without_pools ? cudaErrorNotSupported : release();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->clock = clocks[stream];
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  for (const auto& [other, step] : event->clock)
    clocks[stream][other] = std::max(clocks[stream][other], step);
  return cudaSuccess;
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t*) { return CUSOLVER_STATUS_SUCCESS; }

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return has_context ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_NOT_INITIALIZED;
}

cusolverStatus_t cusolverDnSorgqr_bufferSize(cusolverDnHandle_t, int m, int n, int, const float*, int,
                                             const float*, int* size) {
  *size = static_cast<int>(2 * std::int64_t{m} * n);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSorgqr(cusolverDnHandle_t handle, int, int, int, float*, int, const float*, float*,
                                  int, int*) {
  return queue_work(handle);
}

cusolverStatus_t cusolverDnXsyevd_bufferSize(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t,
                                             cublasFillMode_t, std::int64_t n, cudaDataType, const void*,
                                             std::int64_t, cudaDataType, const void*, cudaDataType,
                                             std::size_t* device_bytes, std::size_t* host_bytes) {
  return ask_for_squares(n, device_bytes, host_bytes);
}

cusolverStatus_t cusolverDnXsyevd(cusolverDnHandle_t handle, cusolverDnParams_t, cusolverEigMode_t,
                                  cublasFillMode_t, std::int64_t n, cudaDataType, void*, std::int64_t,
                                  cudaDataType, void*, cudaDataType, void*, std::size_t bytes, void*,
                                  std::size_t, int*) {
  return bytes >= static_cast<std::size_t>(32 * n * n) ? queue_work(handle) : CUSOLVER_STATUS_INVALID_VALUE;
}

cusolverStatus_t cusolverDnXgesvd_bufferSize(cusolverDnHandle_t, cusolverDnParams_t, signed char, signed char,
                                             std::int64_t, std::int64_t n, cudaDataType, const void*,
                                             std::int64_t, cudaDataType, const void*, cudaDataType,
                                             const void*, std::int64_t, cudaDataType, const void*,
                                             std::int64_t, cudaDataType, std::size_t* device_bytes,
                                             std::size_t* host_bytes) {
  return ask_for_squares(n, device_bytes, host_bytes);
}

cusolverStatus_t cusolverDnXgesvd(cusolverDnHandle_t handle, cusolverDnParams_t, signed char, signed char,
                                  std::int64_t, std::int64_t n, cudaDataType, void*, std::int64_t,
                                  cudaDataType, void*, cudaDataType, void*, std::int64_t, cudaDataType, void*,
                                  std::int64_t, cudaDataType, void*, std::size_t bytes, void*, std::size_t,
                                  int*) {
  return bytes >= static_cast<std::size_t>(32 * n * n) ? queue_work(handle) : CUSOLVER_STATUS_INVALID_VALUE;
}

// NOLINTEND(readability-identifier-naming)
