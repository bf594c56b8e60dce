#include "kernels/quantized/table.hpp"

namespace oarlock::kernels::OARLOCK_ISA {

struct PlainMultipliers {
  using ShortWeights = Shorts;
  using ByteWeights = Bytes;
  using SmallWeights = SmallBytes;
  using SignedRows = Shorts;
  using UnsignedRows = Shorts;
};

constinit const IntegerSchemes by_plain_instructions = integer_table<PlainMultipliers>();

}  // namespace oarlock::kernels::OARLOCK_ISA
