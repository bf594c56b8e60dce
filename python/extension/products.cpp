#include <nanobind/stl/complex.h>

#include <deque>

#include "oarlock/ragged.hpp"
#include "products.hpp"

namespace oarlock::python {
namespace {

using Complex = std::complex<double>;

ArrayObject run_matmul(nb::handle a, nb::handle b, DTypeHandle dtype, nb::handle out, Complex alpha,
                       Complex beta) {
  Call call("matmul");
  const Array& left = call.input(a, 2);
  const Array& right = call.input(b, 2);
  const std::int64_t m = left.length_from_end(2);
  const std::int64_t n = right.rank > 1 ? right.length_from_end(1) : 1;
  Dims shape;
  if (left.rank > 1) shape.push_back(m);
  if (right.rank > 1) shape.push_back(n);
  const DType result = dtype_from(dtype);
  call.output(out, result, shape, beta != 0.0);
  const std::int64_t least_items = result == DType::i32 ? never_cut
                                   : right.rank > 2     ? 1
                                                        : least_rows / std::max<std::int64_t>(m, 1);
  call.run({work_of(m, n, left.length_from_end(1)), least_items}, [&](Views views) {
    matmul(views[0], views[1], views[2], {alpha, beta}, current_context());
  });
  return call.result();
}

ArrayList run_grouped_gemm(const AnyList& products, Complex alpha, Complex beta) {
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

ArrayObject run_ragged_matmul(nb::handle x, nb::handle offsets, nb::handle matrices, DTypeHandle dtype,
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

ArrayObject run_ragged_scores(nb::handle queries, nb::handle query_offsets, nb::handle keys,
                              nb::handle key_offsets, DTypeHandle dtype, Complex alpha, Complex beta,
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

ArrayObject run_ragged_combine(nb::handle scores, nb::handle query_offsets, nb::handle values,
                               nb::handle key_offsets, DTypeHandle dtype, Complex alpha, Complex beta,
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
  module.def("matmul", &run_matmul, "a"_a, "b"_a, "dtype"_a, "out"_a = nb::none(), "alpha"_a = 1.0,
             "beta"_a = 0.0);
  define(module, "grouped_gemm", &run_grouped_gemm, "products", "alpha", "beta");
  define(module, "ragged_matmul", &run_ragged_matmul, "x", "offsets", "matrices", "dtype", "alpha", "beta",
         "out");
  define(module, "ragged_scores", &run_ragged_scores, "queries", "query_offsets", "keys", "key_offsets",
         "dtype", "alpha", "beta", "out");
  define(module, "ragged_combine", &run_ragged_combine, "scores", "query_offsets", "values", "key_offsets",
         "dtype", "alpha", "beta", "out");
}

}  // namespace oarlock::python
