#include "kernels/factor_kernels.hpp"

#include "kernels/factors/cholesky.hpp"
#include "kernels/factors/lu.hpp"
#include "kernels/factors/moves.hpp"
#include "kernels/factors/one_side.hpp"

namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T>
constexpr FactorKernels factors_of_type{.subtract_product = factor::subtract_product<T>,
                                        .subtract_gram = factor::subtract_gram<T>,
                                        .substitute = factor::substitute<T>,
                                        .substitute_vector = factor::substitute_vector<T>,
                                        .factor_cholesky = factor::factor_cholesky<T>,
                                        .factor_lu_panel = factor::factor_lu_panel<T>,
                                        .swap_rows = factor::swap_rows<T>,
                                        .transpose = factor::transpose<T>,
                                        .gather_columns = factor::gather_columns<T>};

}  // namespace

const FactorKernels f32_factors = factors_of_type<float>;
const FactorKernels f64_factors = factors_of_type<double>;

}  // namespace oarlock::kernels::OARLOCK_ISA
