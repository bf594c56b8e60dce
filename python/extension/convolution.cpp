#include "convolution.hpp"

namespace oarlock::python {
namespace {

PackedWeight pack_kernel(nb::handle weight, std::string_view storage, std::int64_t groups, bool transposed) {
  const Input values(weight);
  const ConvolutionPackOptions options{
      .storage = storage_named(storage), .groups = groups, .transposed = transposed};
  const Unlocked unlocked;
  return pack_convolution(values, options, current_context());
}

/// A new result has channels last if x has.
void add_image_output(Call& call, const Array& x, nb::handle out, DType dtype, Dims shape, nb::object& made) {
  if (out.is_none() && x.place.is_cpu() && x.strides[1] == 1 && x.shape[1] > 1) {
    Dims in_memory = shape;
    std::rotate(&in_memory[1], &in_memory[2], &in_memory[0] + shape.size());
    out = made = nb::module_::import_("numpy").attr("moveaxis")(new_array(dtype, in_memory, x.place), -1, 1);
  }
  call.output(out, dtype, shape);
}

ArrayObject run_convolution(bool is_transposed, nb::handle x, const PackedWeight& weight, nb::handle scale,
                            nb::handle bias, std::string_view activation, nb::handle residual,
                            const Steps& steps, std::string_view arithmetic, DTypeHandle dtype,
                            nb::handle out) {
  ConvolutionOptions options = options_with(steps);
  options.activation = activation_named(activation);
  options.arithmetic = arithmetic_named(arithmetic);
  Call call(is_transposed ? "convolution_transposed" : "convolution");
  const Array& image = call.input(x);
  for (const nb::handle each : {scale, bias, residual}) call.optional_input(each);
  nb::object made;
  add_image_output(call, image, out, dtype_from(dtype),
                   convolution_shape(Dims(image.sizes()), weight, options), made);
  call.run([&](Call::Views views) {
    options.scale = views[1];
    options.bias = views[2];
    options.residual = views[3];
    (is_transposed ? convolution_transposed : convolution)(views[0], weight, views[4], options,
                                                           current_context());
  });
  return call.result();
}

ArrayObject run_pool(bool takes_largest, nb::handle x, const Numbers& kernel, const Steps& steps,
                     bool ceil_mode, bool counts_padding, nb::handle out) {
  PoolOptions options = pool_options_with(kernel, steps, ceil_mode);
  options.counts_padding = counts_padding;
  Call call(takes_largest ? "max_pool" : "average_pool");
  const Array& image = call.input(x);
  nb::object made;
  add_image_output(call, image, out, image.dtype, pool_shape(Dims(image.sizes()), options), made);
  call.run([&](Call::Views views) {
    (takes_largest ? max_pool : average_pool)(views[0], views[1], options, current_context());
  });
  return call.result();
}

}  // namespace

void bind_convolution(nb::module_& module) {
  define(module, "pack_convolution", &pack_kernel, "weight", "storage", "groups", "transposed");
  define(module, "convolution", &run_convolution, "is_transposed", "x", "weight", "scale", "bias",
         "activation", "residual", "steps", "arithmetic", "dtype", "out");
  define(module, "pool", &run_pool, "takes_largest", "x", "kernel", "steps", "ceil_mode", "counts_padding",
         "out");
}

}  // namespace oarlock::python
