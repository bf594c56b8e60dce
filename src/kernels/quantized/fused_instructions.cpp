#include "kernels/quantized/table.hpp"

namespace oarlock::kernels::OARLOCK_ISA {

#if HWY_TARGET == HWY_SCALAR
constinit const IntegerSchemes by_fused_instructions{};
#else
struct FusedMultipliers {
  using ShortWeights = FusedShorts;
  using ByteWeights = FusedBytes;
  using SmallWeights = FusedBytes;
  using SignedRows = FusedBytes;
  using UnsignedRows = FusedUnsignedBytes;
};

constinit const IntegerSchemes by_fused_instructions = integer_table<FusedMultipliers>();
#endif

}  // namespace oarlock::kernels::OARLOCK_ISA
