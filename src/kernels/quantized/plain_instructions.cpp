#include "kernels/quantized/table.hpp"

namespace oarlock::kernels::OARLOCK_ISA {

constinit const QuantizedTable by_plain_instructions = quantized_table<Shorts, Bytes, SmallBytes>();

}  // namespace oarlock::kernels::OARLOCK_ISA
