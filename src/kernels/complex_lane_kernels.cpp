#include "kernels/lanes/table.hpp"

namespace oarlock::kernels::OARLOCK_ISA {

constinit const LaneKernels complex_lane_kernels{lane::shared_kernels<std::complex<float>>,
                                                 lane::shared_kernels<std::complex<double>>};

}  // namespace oarlock::kernels::OARLOCK_ISA
