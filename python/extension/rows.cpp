#include "oarlock/rows.hpp"

#include "products.hpp"

namespace oarlock::python {
namespace {

/// About how many floating-point operations one element is worth.
constexpr double work_per_element = 20;

Call::Cost cost_of(const Array& x) { return {work_per_element * static_cast<double>(x.view().size())}; }

template <bool centres>
ArrayObject run_norm(nb::handle x, nb::handle weight, nb::handle bias, double eps, nb::handle residual,
                     nb::handle sum_out, nb::handle out) {
  Call call(centres ? "layer_norm" : "rms_norm");
  const Array& rows = call.input(x);
  call.optional_input(weight);
  call.optional_input(bias);
  call.optional_input(residual);
  sum_out.is_none() ? call.absent() : call.output(sum_out, rows.dtype, Dims(rows.sizes()));
  call.output(out, rows.dtype, Dims(rows.sizes()));
  call.run(cost_of(rows), [&](Views views) {
    const NormOptions options{eps, views[3], views[4]};
    if (centres) return layer_norm(views[0], views[1], views[2], views[5], options, current_context());
    rms_norm(views[0], views[1], views[5], options, current_context());
  });
  if (!sum_out.is_none()) call.result(4);
  return call.result();
}

ArrayObject run_rms_norm(nb::handle x, nb::handle weight, double eps, nb::handle residual, nb::handle sum_out,
                         nb::handle out) {
  return run_norm</*centres=*/false>(x, weight, /*bias=*/nb::none(), eps, residual, sum_out, out);
}

template <bool takes_log>
ArrayObject run_softmax(nb::handle x, int axis, nb::handle out) {
  Call call(takes_log ? "log_softmax" : "softmax");
  const Array& rows = call.input(x);
  call.output(out, rows.dtype, Dims(rows.sizes()));
  call.run(cost_of(rows), [&](Views views) {
    (takes_log ? log_softmax : softmax)(views[0], views[1], axis, current_context());
  });
  return call.result();
}

ArrayPair run_top_k(nb::handle x, std::int64_t k) {
  Call call("top_k");
  const Array& rows = call.input(x);
  Dims shape(rows.sizes());
  if (rows.rank > 0) {
    if (k < 0 || k > shape[rows.rank - 1]) {
      throw Error(ErrorCode::invalid_argument, "top_k: k is " + std::to_string(k) + " but a row of x has " +
                                                   std::to_string(shape[rows.rank - 1]) + " elements");
    }
    shape[rows.rank - 1] = k;
  }
  call.output(nb::none(), rows.dtype, shape);
  call.output(nb::none(), DType::i64, shape);
  call.run(cost_of(rows), [&](Views views) { top_k(views[0], views[1], views[2], current_context()); });
  return nb::make_tuple(call.result(1), call.result(2));
}

using Reduce = void (*)(const ConstView&, const View&, int, const Context&);

void define_reduction(nb::module_& module, const char* name, Reduce reduce) {
  const auto run = [=](nb::handle x, int axis, nb::handle out) -> ArrayObject {
    Call call(name);
    const Array& rows = call.input(x);
    Dims shape;
    for (int other = 0; other < rows.view().rank(); ++other) {
      if (other != axis && other != axis + rows.rank) shape.push_back(rows.shape[other]);
    }
    call.output(out, reduce == argmax ? DType::i64 : rows.dtype, shape);
    call.run(cost_of(rows), [&](Views views) { reduce(views[0], views[1], axis, current_context()); });
    return call.result();
  };
  module.def(name, run, "x"_a, "axis"_a, "out"_a.none());
}

ArrayObject run_rope(nb::handle x, nb::handle positions, nb::handle frequencies, double base,
                     bool interleaved, nb::handle out) {
  Call call("rope");
  const Array& rows = call.input(x);
  call.input(positions);
  call.optional_input(frequencies);
  call.output(out, rows.dtype, Dims(rows.sizes()));
  call.run(cost_of(rows), [&](Views views) {
    rope(views[0], views[1], views[3], {views[2], base, interleaved}, current_context());
  });
  return call.result();
}

}  // namespace

void bind_rows(nb::module_& module) {
  define(module, "rms_norm", &run_rms_norm, "x", "weight", "eps", "residual", "sum_out", "out");
  define(module, "layer_norm", &run_norm</*centres=*/true>, "x", "weight", "bias", "eps", "residual",
         "sum_out", "out");
  define(module, "softmax", &run_softmax</*takes_log=*/false>, "x", "axis", "out");
  define(module, "log_softmax", &run_softmax</*takes_log=*/true>, "x", "axis", "out");
  define(module, "rope", &run_rope, "x", "positions", "frequencies", "base", "interleaved", "out");
  define(module, "top_k", &run_top_k, "x", "k");
  define_reduction(module, "sum", sum);
  define_reduction(module, "max", max);
  define_reduction(module, "argmax", argmax);
}

}  // namespace oarlock::python
