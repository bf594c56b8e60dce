#pragma once

#include "kernels/lanes/cholesky.hpp"
#include "kernels/lanes/eigh.hpp"
#include "kernels/lanes/exponential.hpp"
#include "kernels/lanes/least_squares.hpp"
#include "kernels/lanes/lu.hpp"
#include "kernels/lanes/qr.hpp"
#include "kernels/lanes/svd.hpp"
#include "kernels/lanes/triangular.hpp"

namespace oarlock::kernels::OARLOCK_ISA::lane {

/// The kernels that real and complex types share.
template <class T>
inline constexpr LaneKernelsOfType shared_kernels{.lanes = lanes<Real<T>>,
                                                  .lu_factor = lu_factor<T>,
                                                  .lu_solve = lu_solve<T>,
                                                  .lu_inv = lu_inv<T>,
                                                  .solve = solve<T>,
                                                  .inv = inv<T>,
                                                  .det = det<T>,
                                                  .slogdet = slogdet<T>,
                                                  .cholesky = cholesky<T>,
                                                  .cholesky_solve = cholesky_solve<T>,
                                                  .solve_triangular = solve_triangular<T>,
                                                  .qr = qr<T>,
                                                  .eigh = eigh<T>,
                                                  .generalized_eigh = generalized_eigh<T>,
                                                  .svd = svd<T>,
                                                  .pinv = pinv<T>,
                                                  .lstsq = lstsq<T>,
                                                  .expm = expm<T>};

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
