#include "kernels/product/plain.hpp"

// Apart from plain.cpp, as these take long to compile.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class T>
void multiply_by_tiles(const Block& block) {
  Tiling<PlainFormat<T>>::multiply(block);
}

template void multiply_by_tiles<float>(const Block&);
template void multiply_by_tiles<double>(const Block&);

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
