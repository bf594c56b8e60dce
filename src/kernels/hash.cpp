#include "kernels/hash.hpp"

#include <hwy/highway.h>

// Those that xxHash includes, so that only its own functions, all static, use the instruction set.
#include <climits>
#include <cstdlib>
#include <cstring>

// It would choose by the compiler's flags, which are the baseline's.
#if HWY_TARGET == HWY_AVX3
#define XXH_VECTOR XXH_AVX512
#elif HWY_TARGET == HWY_AVX2
#define XXH_VECTOR XXH_AVX2
#endif
#define XXH_INLINE_ALL

HWY_BEFORE_NAMESPACE();
#include <xxhash.h>

namespace oarlock::kernels::OARLOCK_ISA {
namespace {

void update(void* state, const void* data, std::size_t size) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state), data, size);
}

}  // namespace

constinit const HashKernels hash_kernels{.update = update};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
