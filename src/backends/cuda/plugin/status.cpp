#include "backends/cuda/plugin/status.hpp"

#include <atomic>

namespace oarlock::cuda {
namespace {

constinit std::atomic<Thrower> library_thrower = nullptr;

[[noreturn]] void raise_for(const char* call, bool is_out_of_memory, const std::string& reason) {
  cudaGetLastError();  // Or the next launch would report it again.
  raise(is_out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device, call + (" failed: " + reason));
}

}  // namespace

void set_thrower(Thrower thrower) { library_thrower = thrower; }

void raise(ErrorCode code, const std::string& message) {
  library_thrower.load()(code, message);
  __builtin_unreachable();
}

void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) raise_for(call, status == cudaErrorMemoryAllocation, cudaGetErrorString(status));
}

void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    raise_for(call, status == CUBLAS_STATUS_ALLOC_FAILED, cublasGetStatusString(status));
}

void check(cusolverStatus_t status, const char* call) {
  if (status != CUSOLVER_STATUS_SUCCESS)
    raise_for(call, status == CUSOLVER_STATUS_ALLOC_FAILED, "cuSOLVER's status is " + std::to_string(status));
}

}  // namespace oarlock::cuda
