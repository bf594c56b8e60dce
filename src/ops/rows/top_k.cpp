#include <cmath>
#include <numeric>
#include <span>

#include "oarlock/rows.hpp"
#include "ops/rows/row_walk.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

constexpr double compared_per_thread = 4096;

/// `best` is a heap with the least of the largest on top, which most elements need only be compared with.
template <class T>
void find_largest(std::span<const T> x, T* values, std::span<Index> best) {
  const auto outranks = [](T a, T b) { return !(a <= b) && !std::isnan(b); };
  const auto comes_first = [&](Index a, Index b) {
    return outranks(x[a], x[b]) || (!outranks(x[b], x[a]) && a < b);
  };
  std::iota(best.begin(), best.end(), 0);
  std::ranges::make_heap(best, comes_first);
  for (Index position = std::ssize(best); position < std::ssize(x); ++position) {
    if (!outranks(x[position], x[best.front()])) continue;
    std::ranges::pop_heap(best, comes_first);
    best.back() = position;
    std::ranges::push_heap(best, comes_first);
  }
  std::ranges::sort_heap(best, comes_first);
  std::ranges::transform(best, values, [&](Index position) { return x[position]; });
}

template <class T>
void find_in_rows(const ConstView& x, const View& values, const View& indices, const ContextState& context) {
  const auto length = static_cast<std::size_t>(x.shape(-1)), k = static_cast<std::size_t>(values.shape(-1));
  for_each_row<3>({x, values, indices}, 1, compared_per_thread, context, [&](const auto& rows) {
    find_largest<T>({static_cast<const T*>(rows[0]), length}, static_cast<T*>(rows[1]),
                    {static_cast<Index*>(rows[2]), k});
  });
}

}  // namespace

void top_k(const ConstView& x, const View& values, const View& indices, const Context& context) {
  constexpr Checks check("top_k");
  const Trace trace(state_of(context), check.operation(), x, values);
  const DType computed = check_rows_of_floats(check, x);
  check.rank("values", values, x.rank());
  Dims shape = x.shape();
  shape[x.rank() - 1] = values.shape(-1);
  if (values.shape(-1) > x.shape(-1))
    fail(ErrorCode::invalid_argument, "top_k: k is {} but a row of x has {} elements", values.shape(-1),
         x.shape(-1));
  const auto check_output = [&](const char* name, const View& output, DType dtype) {
    check.shape(name, output, shape);
    check_like(check, name, output, dtype);
    check.writable(name, output);
    check.apart("x", x, name, output);
  };
  check_output("values", values, computed);
  check_output("indices", indices, DType::i64);
  check.apart("values", values, "indices", indices);
  if (values.size() > 0)
    (computed == DType::f64 ? find_in_rows<double> : find_in_rows<float>)(x, values, indices,
                                                                          state_of(context));
}

}  // namespace oarlock
