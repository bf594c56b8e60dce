#include "kernels/lane_kernels.hpp"

#include "kernels/lanes/eig.hpp"
#include "kernels/lanes/table.hpp"
#include "kernels/lanes/tiny.hpp"

namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T, int n>
constexpr TinyKernels of_order{lane::tiny_solve<T, n>, lane::tiny_inv<T, n>, lane::tiny_cholesky<T, n>,
                               lane::tiny_cholesky_solve<T, n>};

template <class T>
constexpr LaneKernelsOfType of_type() {
  LaneKernelsOfType kernels = lane::shared_kernels<T>;
  kernels.eig = lane::eig<T>;
  kernels.tiny = {of_order<T, 1>, of_order<T, 2>, of_order<T, 3>, of_order<T, 4>};
  return kernels;
}

}  // namespace

constinit const LaneKernels real_lane_kernels{of_type<float>(), of_type<double>()};

}  // namespace oarlock::kernels::OARLOCK_ISA
