#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/driver.hpp"

// All that nvcc compiles.

namespace oarlock::cuda {

cudaError_t launch_kernel(const Kernel& kernel, Index items, cudaStream_t stream);

// As in CUB, a call with no working memory only sets `bytes`.

cudaError_t sort_pairs(void* memory, std::size_t& bytes, const Order& from, const Order& to, int bits,
                       cudaStream_t stream);
cudaError_t inclusive_sum(void* memory, std::size_t& bytes, const std::int32_t* terms, std::int32_t* sums,
                          Index count, cudaStream_t stream);

}  // namespace oarlock::cuda
