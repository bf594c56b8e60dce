#include <cmath>

#include "kernels/rows/along_rows.hpp"
#include "kernels/vector.hpp"
#include "oarlock/rows.hpp"
#include "ops/layer.hpp"
#include "ops/rows/row_walk.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

constexpr double elements_per_thread = 16384;

void normalise(const Checks& check, bool subtracts_mean, const ConstView& x, const ConstView& weight,
               const ConstView& bias, const View& y, const NormOptions& options, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), x, y);
  const DType computed = check_rows_of_floats(check, x);
  const Index count = x.shape(-1);
  check_output_like(check, "y", y, x);
  for (const auto& [name, vector] : {std::pair{"the weight", &weight}, {"the bias", &bias}}) {
    if (!*vector) continue;
    check.shape(name, *vector, {count});
    check_like(check, name, *vector, computed);
    check.apart(name, *vector, "y", y);
    if (options.sum) check.apart(name, *vector, "sum", options.sum);
  }
  if (!(options.eps >= 0 && std::isfinite(options.eps)))
    fail(ErrorCode::invalid_argument, "{}: eps is {} but must be finite and not negative", check.operation(),
         options.eps);
  ConstView residual = options.residual;
  if (residual) {
    check_like(check, "the residual", residual, computed);
    residual = {residual.data(), residual.dtype(), x.shape(),
                broadcast_strides(check.operation(), "the residual", residual.shape(), residual.strides(),
                                  x.shape())};
    check.same_or_apart("the residual", residual, "y", y);
  }
  if (options.sum) {
    check.given("the residual", residual);
    check_output_like(check, "sum", options.sum, x);
    check.same_or_apart("the residual", residual, "sum", options.sum);
    check.apart("y", y, "sum", options.sum);
  }
  if (y.size() == 0) return;

  const ContiguousBias weights(weight, context);
  const ContiguousBias biases(bias, context);
  const kernels::Norm norm{count, options.eps, subtracts_mean, weights.row(0), biases.row(0)};
  const auto kernel = kernels::along_row_kernels(state.isa, computed).normalise;
  const kernels::MapRun add = kernels::vector_kernels(state.isa, computed)[kernels::Map::add];
  for_each_row<4>({x, residual, options.sum, y}, 2, elements_per_thread, state, [&](const auto& rows) {
    const auto [input, addend, sum, output] = rows;
    if (addend == nullptr) return kernel(norm, input, output);
    void* total = sum != nullptr ? sum : output;
    add(input, addend, total, count, 0);
    kernel(norm, total, output);
  });
}

}  // namespace

void rms_norm(const ConstView& x, const ConstView& weight, const View& y, const NormOptions& options,
              const Context& context) {
  normalise(Checks("rms_norm"), false, x, weight, {}, y, options, context);
}

void layer_norm(const ConstView& x, const ConstView& weight, const ConstView& bias, const View& y,
                const NormOptions& options, const Context& context) {
  normalise(Checks("layer_norm"), true, x, weight, bias, y, options, context);
}

}  // namespace oarlock
