#include "bindings.hpp"
#include "oarlock/vector.hpp"

namespace oarlock::python {
namespace {

using Views = Call::Views;

constexpr Call::Cost element_cost{.work = 16};

/// Runs `kernel(x, y)` over the elements.
template <class Kernel>
ArrayObject map(const char* name, nb::handle x, DTypeHandle dtype, nb::handle out, const Kernel& kernel,
                bool is_read = false) {
  Call call(name);
  call.input(x, 0);
  call.elementwise_output(out, dtype_from(dtype), is_read);
  call.run(element_cost, [&](Views views) { kernel(views[0], views[1], current_context()); });
  return call.result();
}

void define_unary(nb::module_& module, const char* name,
                  void (*function)(const ConstView&, const View&, const Context&)) {
  const auto run = [=](nb::handle x, DTypeHandle dtype, nb::handle out) {
    return map(name, x, dtype, out, function);
  };
  module.def(name, run, "x"_a, "dtype"_a, "out"_a.none());
}

void define_binary(nb::module_& module, const char* name,
                   void (*function)(const ConstView&, const ConstView&, const View&, const Context&)) {
  const auto run = [=](nb::handle a, nb::handle b, nb::handle out) -> ArrayObject {
    Call call(name);
    const DType dtype = call.input(a, 0).dtype;
    call.input(b, 0);
    call.elementwise_output(out, dtype);
    call.run(element_cost, [&](Views views) { function(views[0], views[1], views[2], current_context()); });
    return call.result();
  };
  module.def(name, run, "a"_a, "b"_a, "out"_a.none());
}

ArrayObject run_axpy(double alpha, nb::handle x, DTypeHandle dtype, nb::handle y) {
  return map(
      "axpy", x, dtype, y, [&](const auto&... operands) { axpy(alpha, operands...); }, true);
}

ArrayObject run_scale(double alpha, nb::handle x, DTypeHandle dtype, nb::handle out) {
  return map("scale", x, dtype, out, [&](const auto&... operands) { scale(alpha, operands...); });
}

ArrayObject run_pow(nb::handle x, double exponent, DTypeHandle dtype, nb::handle out) {
  return map("pow", x, dtype, out,
             [&](const View& base, const auto&... rest) { pow(base, exponent, rest...); });
}

ArrayObject run_activate(std::string_view name, nb::handle x, DTypeHandle dtype, nb::handle out) {
  const Activation activation = activation_named(name);
  return map("activate", x, dtype, out, [&](const auto&... operands) { activate(activation, operands...); });
}

template <auto reduction, class... Handles>
auto reduce(Handles... sources) {
  return [](const auto&... operands) {
    const Unlocked unlocked(element_cost.work * (static_cast<double>(operands.size()) + ...));
    return reduction(operands..., current_context());
  }(Input(sources)...);
}

}  // namespace

void bind_vectors(nb::module_& module) {
  define_binary(module, "add", &add);
  define_binary(module, "sub", &sub);
  define_binary(module, "mul", &mul);
  define_binary(module, "div", &div);
  define_unary(module, "copy", &copy);
  define_unary(module, "square", &square);
  define_unary(module, "reciprocal", &reciprocal);
  define_unary(module, "exp", &exp);
  define_unary(module, "erf", &erf);
  define_unary(module, "log", &log);
  define_unary(module, "sqrt", &sqrt);
  define(module, "axpy", &run_axpy, "alpha", "x", "dtype", "out");
  define(module, "scale", &run_scale, "alpha", "x", "dtype", "out");
  define(module, "pow", &run_pow, "x", "exponent", "dtype", "out");
  define(module, "activate", &run_activate, "activation", "x", "dtype", "out");
  define(module, "dot", &reduce<dot, nb::handle, nb::handle>, "x", "y");
  define(module, "asum", &reduce<asum, nb::handle>, "x");
  define(module, "iamax", &reduce<iamax, nb::handle>, "x");
}

}  // namespace oarlock::python
