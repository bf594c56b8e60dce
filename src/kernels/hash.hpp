#pragma once

#include <cstddef>

#include "kernels/dispatch.hpp"

namespace oarlock::kernels {

struct HashKernels {
  /// `XXH3_64bits_update`. The state is an `XXH3_state_t`, which is the same for every instruction set.
  void (*update)(void* state, const void* data, std::size_t size);
};
OARLOCK_DECLARE_KERNELS(HashKernels, hash_kernels)

}  // namespace oarlock::kernels
