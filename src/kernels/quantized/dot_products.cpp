#include "kernels/quantized/table.hpp"

namespace oarlock::kernels::OARLOCK_ISA {

#if HWY_TARGET == HWY_SCALAR
constinit const QuantizedTable by_dot_products{};
#else
constinit const QuantizedTable by_dot_products = quantized_table<ShortDots, ByteDots, ByteDots>();
#endif

}  // namespace oarlock::kernels::OARLOCK_ISA
