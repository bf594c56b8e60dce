#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusolverDn.h>

#include "backends/cuda/driver.hpp"

namespace oarlock::cuda {

void set_thrower(Thrower thrower);
[[noreturn]] void raise(ErrorCode code, const std::string& message);

/// These throw `ErrorCode::out_of_memory` or `ErrorCode::device`, naming the call.
void check(cudaError_t status, const char* call);
void check(cublasStatus_t status, const char* call);
void check(cusolverStatus_t status, const char* call);

#define OARLOCK_CALL(function, ...) ::oarlock::cuda::check(function(__VA_ARGS__), #function)

}  // namespace oarlock::cuda
