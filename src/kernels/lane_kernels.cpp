#include "kernels/lane_kernels.hpp"

#include "kernels/lanes/cholesky.hpp"
#include "kernels/lanes/eigh.hpp"
#include "kernels/lanes/lu.hpp"
#include "kernels/lanes/qr.hpp"
#include "kernels/lanes/svd.hpp"
#include "kernels/lanes/tiny.hpp"
#include "kernels/lanes/triangular.hpp"

namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T, int n>
constexpr TinyKernels of_order{lane::tiny_solve<T, n>, lane::tiny_inv<T, n>, lane::tiny_cholesky<T, n>,
                               lane::tiny_cholesky_solve<T, n>};

template <class T>
constexpr LaneKernelsOfType of_type{.lanes = lanes<T>,
                                    .lu_factor = lane::lu_factor<T>,
                                    .lu_solve = lane::lu_solve<T>,
                                    .lu_inv = lane::lu_inv<T>,
                                    .solve = lane::solve<T>,
                                    .inv = lane::inv<T>,
                                    .det = lane::det<T>,
                                    .slogdet = lane::slogdet<T>,
                                    .cholesky = lane::cholesky<T>,
                                    .cholesky_solve = lane::cholesky_solve<T>,
                                    .solve_triangular = lane::solve_triangular<T>,
                                    .qr = lane::qr<T>,
                                    .eigh = lane::eigh<T>,
                                    .svd = lane::svd<T>,
                                    .pinv = lane::pinv<T>,
                                    .tiny = {of_order<T, 1>, of_order<T, 2>, of_order<T, 3>, of_order<T, 4>}};

}  // namespace

const LaneKernels lane_kernels{of_type<float>, of_type<double>};

}  // namespace oarlock::kernels::OARLOCK_ISA
