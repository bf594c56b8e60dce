#include <nanobind/stl/complex.h>

#include <deque>

#include "bindings.hpp"
#include "oarlock/ragged.hpp"

namespace oarlock::python {
namespace {

using Complex = std::complex<double>;
using Views = Call::Views;

/// A long product is cut for Ctrl-C, but never so fine that reading its right side again would show.
constexpr std::int64_t least_rows = 1024;

/// Moving an element is worth many multiplications.
double work_of(std::int64_t m, std::int64_t n, std::int64_t k) {
  const auto rows = static_cast<double>(m), columns = static_cast<double>(n), depth = static_cast<double>(k);
  return rows * (2 * columns * depth + 32 * (columns + depth)) + 100;
}

LinearOptions layer_options(std::string_view activation, double alpha, double beta,
                            std::string_view arithmetic) {
  constexpr auto arithmetics = std::to_array<std::string_view>({"full", "bf16", "int8"});
  return {{},
          activation_named(activation),
          alpha,
          beta,
          choice<Arithmetic>("arithmetic", arithmetic, arithmetics)};
}

DType layer_type(const Array& x, const PackedWeight& weight) {
  const bool is_byte = x.dtype == DType::i8 || x.dtype == DType::u8;
  return is_byte && weight.storage() == Storage::int8 ? DType::i32 : weight.dtype();
}

nb::object run_linear(nb::handle x, const PackedWeight& weight, nb::handle bias, std::string_view activation,
                      double alpha, double beta, std::string_view arithmetic, nb::handle out) {
  LinearOptions options = layer_options(activation, alpha, beta, arithmetic);
  Call call("linear");
  const Array& rows = call.input(x, 1);
  call.optional_input(bias);
  call.output(out, layer_type(rows, weight), {weight.layout().outputs}, beta != 0);
  call.run({work_of(1, weight.layout().outputs, weight.layout().inputs), least_rows}, [&](Views views) {
    options.bias = views[1];
    linear(views[0], weight, views[2], options, current_context());
  });
  return call.result();
}

nb::object run_linear_transposed(nb::handle dy, const PackedWeight& weight, double alpha, double beta,
                                 nb::handle out) {
  Call call("linear_transposed");
  call.input(dy, 1);
  call.output(out, weight.dtype(), {weight.layout().inputs}, beta != 0);
  call.run({work_of(1, weight.layout().inputs, weight.layout().outputs), least_rows}, [&](Views views) {
    linear_transposed(views[0], weight, views[1], {alpha, beta}, current_context());
  });
  return call.result();
}

nb::object run_matmul(nb::handle a, nb::handle b, nb::handle dtype, Complex alpha, Complex beta,
                      nb::handle out) {
  Call call("matmul");
  const Array& left = call.input(a, 2);
  const Array& right = call.input(b, 2);
  const std::int64_t m = left.length_from_end(2);
  const std::int64_t n = right.rank > 1 ? right.length_from_end(1) : 1;
  Dims shape;
  if (left.rank > 1) shape.push_back(m);
  if (right.rank > 1) shape.push_back(n);
  call.output(out, dtype_from(dtype), shape, beta != 0.0);
  const std::int64_t least_items = right.rank > 2 ? 1 : least_rows / std::max<std::int64_t>(m, 1);
  call.run({work_of(m, n, left.length_from_end(1)), least_items}, [&](Views views) {
    matmul(views[0], views[1], views[2], {alpha, beta}, current_context());
  });
  return call.result();
}

nb::list run_grouped_gemm(const nb::list& products, Complex alpha, Complex beta) {
  std::deque<Call> calls;
  std::vector<GemmArguments> arguments;
  for (const nb::handle product : products) {
    Call& call = calls.emplace_back("grouped_gemm");
    const Array& a = call.input(product[0]);
    const Array& b = call.input(product[1]);
    call.output(product[3], dtype_from(product[2]), {a.length_from_end(2), b.length_from_end(1)},
                beta != 0.0);
    arguments.push_back({a.view(), b.view(), call.operand(2).view(), {alpha, beta}});
  }
  {
    const Unlocked unlocked;
    grouped_gemm(arguments, current_context());
  }
  nb::list results;
  for (Call& call : calls) results.append(call.result());
  return results;
}

/// A copy, which no other thread can change between the library's check and its use.
std::vector<std::int64_t> offsets_from(nb::handle source) {
  const Input offsets(source);
  if (offsets.rank() != 1 || !offsets.place().is_cpu())
    throw nb::value_error("offsets must be 1-D and on the CPU");
  const auto* first = offsets.data<std::int64_t>();
  std::vector<std::int64_t> copy(offsets.size());
  for (std::int64_t i = 0; i < offsets.size(); ++i) copy[i] = first[i * offsets.stride(0)];
  return copy;
}

std::int64_t rows_of(const Array& array) { return array.rank > 0 ? array.shape[0] : 0; }

nb::object run_ragged_matmul(nb::handle x, nb::handle offsets, nb::handle matrices, nb::handle dtype,
                             Complex alpha, Complex beta, nb::handle out) {
  const auto starts = offsets_from(offsets);
  Call call("ragged_matmul");
  const std::int64_t rows = rows_of(call.input(x));
  const std::int64_t columns = call.input(matrices).length_from_end(1);
  call.output(out, dtype_from(dtype), {rows, columns}, beta != 0.0);
  call.run([&](Views views) {
    ragged_matmul(views[0], starts, views[1], views[2], {alpha, beta}, current_context());
  });
  return call.result();
}

nb::object run_ragged_linear(nb::handle x, nb::handle offsets,
                             const std::vector<const PackedWeight*>& weights, nb::handle bias,
                             std::string_view activation, double alpha, double beta,
                             std::string_view arithmetic, nb::handle out) {
  const auto starts = offsets_from(offsets);
  LinearOptions options = layer_options(activation, alpha, beta, arithmetic);
  Call call("ragged_linear");
  const Array& rows = call.input(x);
  call.optional_input(bias);
  call.output(out, layer_type(rows, *weights.at(0)), {rows_of(rows), weights[0]->layout().outputs},
              beta != 0);
  call.run([&](Views views) {
    options.bias = views[1];
    ragged_linear(views[0], starts, weights, views[2], options, current_context());
  });
  return call.result();
}

nb::object run_ragged_scores(nb::handle queries, nb::handle query_offsets, nb::handle keys,
                             nb::handle key_offsets, nb::handle dtype, Complex alpha, Complex beta,
                             nb::handle out) {
  const auto query_starts = offsets_from(query_offsets), key_starts = offsets_from(key_offsets);
  Call call("ragged_scores");
  const Array& rows = call.input(queries);
  call.input(keys);
  const std::int64_t heads = rows.rank == 3 ? rows.shape[1] : 1;
  call.output(out, dtype_from(dtype), {ragged_scores_size(query_starts, key_starts, heads)}, beta != 0.0);
  call.run([&](Views views) {
    ragged_scores(views[0], query_starts, views[1], key_starts, views[2], {alpha, beta}, current_context());
  });
  return call.result();
}

nb::object run_ragged_combine(nb::handle scores, nb::handle query_offsets, nb::handle values,
                              nb::handle key_offsets, nb::handle dtype, Complex alpha, Complex beta,
                              nb::handle out) {
  const auto query_starts = offsets_from(query_offsets), key_starts = offsets_from(key_offsets);
  ragged_scores_size(query_starts, key_starts);  // Checks the offsets, which give the output its shape.
  Call call("ragged_combine");
  call.input(scores);
  Dims shape(call.input(values).sizes());
  shape[0] = query_starts.back();
  call.output(out, dtype_from(dtype), shape, beta != 0.0);
  call.run([&](Views views) {
    ragged_combine(views[0], query_starts, views[1], key_starts, views[2], {alpha, beta}, current_context());
  });
  return call.result();
}

}  // namespace

void bind_products(nb::module_& module) {
  define(module, "linear", &run_linear);
  define(module, "linear_transposed", &run_linear_transposed);
  define(module, "matmul", &run_matmul);
  define(module, "grouped_gemm", &run_grouped_gemm);
  define(module, "ragged_matmul", &run_ragged_matmul);
  define(module, "ragged_linear", &run_ragged_linear);
  define(module, "ragged_scores", &run_ragged_scores);
  define(module, "ragged_combine", &run_ragged_combine);
}

}  // namespace oarlock::python
