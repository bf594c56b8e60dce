#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "backends/cuda/plugin/device_code.hpp"

namespace oarlock::cuda {
namespace {

constexpr int block_size = 256;

/// Without `__grid_constant__`, each thread would copy the arrays of a `Walk` in order to index them.
template <class Body>
__global__ void __launch_bounds__(block_size) for_each_item(const __grid_constant__ Body body, Index items) {
  const Index item = Index{blockIdx.x} * block_size + threadIdx.x;
  if (item < items) body(item);
}

}  // namespace

cudaError_t launch_kernel(const Kernel& kernel, Index items, cudaStream_t stream) {
  const Index blocks = ceil_div(items, block_size);
  if (blocks > std::numeric_limits<std::int32_t>::max()) return cudaErrorInvalidConfiguration;
  std::visit(
      [&](const auto& body) {
        for_each_item<<<static_cast<unsigned>(blocks), block_size, 0, stream>>>(body, items);
      },
      kernel);
  return cudaGetLastError();
}

cudaError_t sort_pairs(void* memory, std::size_t& bytes, const Order& from, const Order& to, int bits,
                       cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(memory, bytes, reinterpret_cast<const std::uint64_t*>(from.ids),
                                         reinterpret_cast<std::uint64_t*>(to.ids), from.origins, to.origins,
                                         static_cast<int>(from.count), 0, bits, stream);
}

cudaError_t inclusive_sum(void* memory, std::size_t& bytes, const std::int32_t* terms, std::int32_t* sums,
                          Index count, cudaStream_t stream) {
  return cub::DeviceScan::InclusiveSum(memory, bytes, terms, sums, static_cast<int>(count), stream);
}

}  // namespace oarlock::cuda
