#include "oarlock/linear.hpp"

#include <cmath>

#include "backends/cuda/memory.hpp"
#include "oarlock/vector.hpp"
#include "ops/layer.hpp"
#include "ops/route.hpp"

namespace oarlock {
namespace {

constexpr std::array<std::string_view, 4> arithmetic_names{"full", "bf16", "int8", "int16"};

struct LayerNames {
  const char* x;
  const char* y;
};

void check_rows(const Checks& check, const ConstView& x, Index inputs, const PackedWeight& weight,
                const ConstView& y, Index outputs, const LayerNames& names) {
  check.rank_at_least(names.x, x, 1);
  const int last = x.rank() - 1;
  if (x.shape()[last] != inputs) {
    fail(ErrorCode::shape_mismatch, "{}: {} has {} columns but the weight expects {}", check.operation(),
         names.x, x.shape()[last], inputs);
  }
  bool fits = y.rank() == x.rank() && y.shape()[last] == outputs;
  for (int axis = 0; fits && axis < last; ++axis) fits = y.shape()[axis] == x.shape()[axis];
  if (!fits) {
    Dims expected = x.shape();
    expected[last] = outputs;
    check.shape(names.y, y, expected);
  }
  check.writable(names.y, y);
  check.apart(names.x, x, names.y, y);
  check_apart(check, weight, names.y, y);
}

void check_integer_layer(const Checks& check, const ConstView& x, const PackedWeight& weight,
                         const LinearOptions& options) {
  if (!is_byte(x.dtype())) {
    fail(ErrorCode::type_mismatch, "{}: y is i32, which asks for raw sums, so x must be u8 or i8, not {}",
         check.operation(), x.dtype());
  }
  if (!has_one_plain_scale(weight.layout())) {
    fail(ErrorCode::invalid_argument,
         "{}: raw sums need int8 storage with one scale for each output (group_size -1) in f32, and no zero "
         "points",
         check.operation());
  }
  if (options.arithmetic != Arithmetic::full) check_arithmetic(check, weight, options.arithmetic);
  if (options.bias || options.activation != Activation::none || options.alpha != 1 ||
      (options.beta != 0 && options.beta != 1)) {
    fail(ErrorCode::invalid_argument,
         "{}: raw sums take no bias or activation, an alpha of 1, and a beta of 0 or 1", check.operation());
  }
}

/// Multiplies every row of x. Leading axes that carry on evenly become the rows of one product.
void multiply_rows(const Checks& check, const ConstView& x, const ConstView& y, Product& product,
                   const Context& context) {
  const int last = x.rank() - 1;
  Batch rows;
  for (int axis = 0; axis < last; ++axis)
    rows.add_inner_axis(x.shape()[axis], {x.strides()[axis], 0, y.strides()[axis]});
  if (rows.count() == 0) return;
  product.m = rows.inner_length();
  product.n = y.shape()[last];
  product.k = x.shape()[last];
  product.a = Matrix::of(x, product.m, rows.inner_stride()[0], product.k, x.strides()[last]);
  product.b = {};
  product.c = Matrix::of(y, product.m, rows.inner_stride()[2], product.n, y.strides()[last]);
  multiply(check, product, rows.outer(), y.place(), context);
}

}  // namespace

std::string_view name_of(Arithmetic arithmetic) noexcept {
  const auto index = static_cast<std::size_t>(arithmetic);
  return index < arithmetic_names.size() ? arithmetic_names[index] : "unknown";
}

Arithmetic arithmetic_named(std::string_view name) {
  const auto* found = std::ranges::find(arithmetic_names, name);
  if (found == arithmetic_names.end())
    fail(ErrorCode::invalid_argument, "arithmetic is '{}' but must be full, bf16, int8 or int16", name);
  return static_cast<Arithmetic>(found - arithmetic_names.begin());
}

void check_arithmetic(const Checks& check, const PackedWeight& weight, Arithmetic arithmetic) {
  if (arithmetic > Arithmetic::int16)
    fail(ErrorCode::invalid_argument, "{}: {} is no arithmetic", check.operation(),
         static_cast<int>(arithmetic));
  if (arithmetic != format_of(weight.storage()).arithmetic) {
    fail(ErrorCode::invalid_argument,
         "{}: {} arithmetic does not run on {} storage. bf16 arithmetic needs bf16 storage, int8 arithmetic "
         "needs {}, int16 needs int16, and full runs on any",
         check.operation(), name_of(arithmetic), name_of(weight.storage()), storages_with_groups());
  }
  if (has_one_plain_scale(weight.layout()) && weight.layout().inputs > most_inputs_for_one_scale) {
    fail(ErrorCode::invalid_argument,
         "{}: int8 arithmetic on one scale for each output takes at most {} inputs, but the weight has {}",
         check.operation(), most_inputs_for_one_scale, weight.layout().inputs);
  }
}

/// Halves are widened by our own kernels, so a device and a foreign weight take only the weight's own type.
void check_activations(const Checks& check, const char* name, const ConstView& view,
                       const PackedWeight& weight) {
  const bool takes_halves =
      weight.dtype() == DType::f32 && weight.place().is_cpu() && ForeignWeight::of(weight) == nullptr;
  if (!takes_halves || !is_half(view.dtype())) check.dtype(name, view, weight.dtype());
}

void check_activation(const Checks& check, Activation activation) {
  if (activation > last_activation)
    fail(ErrorCode::invalid_argument, "{}: {} is no activation", check.operation(),
         static_cast<int>(activation));
}

kernels::Gate checked_gate(const Checks& check, Activation activation,
                           const std::optional<ClampedGate>& clamp) {
  check_activation(check, activation);
  if (clamp && activation != Activation::silu)
    fail(ErrorCode::invalid_argument, "{}: a clamped gate is a kind of silu, and takes no other activation",
         check.operation());
  if (clamp && !(clamp->limit > 0 && std::isfinite(clamp->alpha) && std::isfinite(clamp->offset))) {
    fail(
        ErrorCode::invalid_argument,
        "{}: a clamped gate's limit must be above 0, and its alpha and offset finite; they are {}, {} and {}",
        check.operation(), clamp->limit, clamp->alpha, clamp->offset);
  }
  return {.activation = activation, .clamp = clamp};
}

void check_layer(const Checks& check, const ConstView& x, const PackedWeight& weight, const ConstView& y,
                 const LinearOptions& options) {
  check_rows(check, x, weight.layout().inputs, weight, y, weight.layout().outputs, {"x", "y"});
  if (y.dtype() == DType::i32) return check_integer_layer(check, x, weight, options);
  check_activations(check, "x", x, weight);
  check_activations(check, "y", y, weight);
  if (options.bias) {
    check_activations(check, "the bias", options.bias, weight);
    check.apart("the bias", options.bias, "y", y);
  }
  check_activation(check, options.activation);
  if (options.arithmetic != Arithmetic::full) check_arithmetic(check, weight, options.arithmetic);
}

void ContiguousBias::make_copy(const ConstView& bias, const Context& context) {
  const Index outputs = bias.shape(-1);
  row_bytes_ = bias.rank() == 2 ? outputs * bytes_of(type_of_copy(bias)) : 0;
  if (!bias.place().is_cpu()) {
    device_copy_ = cuda::allocate(bias.size() * bytes_of(bias.dtype()), bias.place());
    data_ = device_copy_.get();
    return copy(bias, View(device_copy_.get(), bias.dtype(), bias.shape(), bias.place()), context);
  }
  const Matrix rows = bias.rank() == 2 ? Matrix::of(bias) : Matrix::of(bias, 1, 0, outputs, bias.stride(0));
  copy_matrix(context.isa(), rows, {copy_.data(), type_of_copy(bias), outputs, 1}, bias.size() / outputs,
              outputs);
  data_ = copy_.data();
}

void linear(const ConstView& x, const PackedWeight& weight, const View& y, const LinearOptions& options,
            const Context& context) {
  constexpr Checks check("linear");
  const Trace trace(state_of(context), check.operation(), x, y);
  if (trace) {
    trace.operand(weight.dtype(), weight.shape(), {weight.layout().inputs, 1});
    trace.option("storage", name_of(weight.storage()));
  }
  check_layer(check, x, weight, y, options);
  if (options.bias) check.shape("the bias", options.bias, {weight.layout().outputs});
  if (const ForeignWeight* foreign = ForeignWeight::of(weight))
    return foreign->linear(x, y, options, context);

  const ContiguousBias bias(options.bias, context);
  const Panels panels = panels_of(weight);
  Product product;
  product.epilogue = epilogue_of(options, bias.row(0));
  product.packed = &panels;
  product.arithmetic = options.arithmetic;
  multiply_rows(check, x, y, product, context);
}

void linear_transposed(const ConstView& dy, const PackedWeight& weight, const View& dx,
                       const ProductOptions& options, const Context& context) {
  constexpr Checks check("linear_transposed");
  const ProductTrace trace(check, options, context, dy, dx);
  check_rows(check, dy, weight.layout().outputs, weight, dx, weight.layout().inputs, {"dy", "dx"});
  check.dtype("dy", dy, weight.dtype());
  check.dtype("dx", dx, weight.dtype());
  check_scalars(check, options, dx.dtype());

  const Panels panels = panels_of(weight);
  Product product;
  product.epilogue = epilogue_of(options);
  product.packed = &panels;
  product.backward = true;
  multiply_rows(check, dy, dx, product, context);
}

}  // namespace oarlock
