#include "products.hpp"

#include <optional>
#include <vector>

#include "recent.hpp"

namespace oarlock::dropin {
namespace {

bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }
bool equals(const Scalar& value, double real) { return value.real() == real && value.imag() == 0; }
bool is_conjugated(DType dtype, const Operand& operand) {
  return is_complex(dtype) && operand.trans == CblasConjTrans;
}

void multiply_as(const Gemm& call, const ConstView& a, const ConstView& b, const View& c) {
  const HonestFlags flags([&] { return c; });
  multiply({a, is_conjugated(call.dtype, call.a)}, {b, is_conjugated(call.dtype, call.b)}, c, call.options);
}

void run(const Gemm& call) {
  const Index k = equals(call.options.alpha, 0) ? 0 : call.k;  // Inputs that are not read may be null.
  guarded([&] { return call.c.view(call.dtype, call.layout, call.m, call.n); },
          [&](const View& c) {
            multiply_as(call, call.a.view(call.dtype, call.layout, call.m, k),
                        call.b.view(call.dtype, call.layout, k, call.n), c);
          });
}

Gemm on_matrices(Gemm call, const void* a, const void* b, const void* c) {
  call.a.data = a;
  call.b.data = b;
  call.c.data = c;
  return call;
}

bool needs_single_calls(const Gemm& call) {
  return is_conjugated(call.dtype, call.a) || is_conjugated(call.dtype, call.b) ||
         equals(call.options.alpha, 0);
}

void run_strided(const Gemm& call, Index count, Index a_step, Index b_step, Index c_step) {
  const auto stack = [&](const Operand& operand, Index rows, Index columns, Index step) {
    const View first = operand.view(call.dtype, call.layout, rows, columns);
    return View(first.data(), call.dtype, {count, rows, columns},
                {step, first.strides()[0], first.strides()[1]});
  };
  guarded([&] { return stack(call.c, call.m, call.n, c_step); },
          [&](const View& c) {
            multiply_as(call, stack(call.a, call.m, call.k, a_step), stack(call.b, call.k, call.n, b_step),
                        c);
          });
}

/// The step in elements, if the matrices are evenly spaced.
std::optional<Index> even_step(const void* const* matrices, Index count, DType dtype) {
  const auto gap = [&](Index i) {
    return static_cast<Index>(reinterpret_cast<std::uintptr_t>(matrices[i]) -
                              reinterpret_cast<std::uintptr_t>(matrices[i - 1]));
  };
  for (Index i = 2; i < count; ++i) {
    if (gap(i) != gap(1)) return {};
  }
  const auto element = static_cast<Index>(size_of(dtype));
  return gap(1) % element == 0 ? std::optional(gap(1) / element) : std::nullopt;
}

/// Returns false, with nothing written, if the library refuses the products as a group.
bool run_as_group(const Gemm& call, Index count, const void* const* a, const void* const* b, void* const* c) {
  try {
    std::vector<GemmArguments> products;
    products.reserve(static_cast<std::size_t>(count));
    for (Index i = 0; i < count; ++i) {
      const Gemm one = on_matrices(call, a[i], b[i], c[i]);
      products.push_back({one.a.view(call.dtype, call.layout, call.m, call.k),
                          one.b.view(call.dtype, call.layout, call.k, call.n),
                          one.c.view(call.dtype, call.layout, call.m, call.n), call.options});
    }
    grouped_gemm(products, context());
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

bool Gemm::is_valid(std::string_view routine, bool may_be_packed) const {
  // A row-major call is the column-major one with its operands swapped.
  const bool swaps = layout == CblasRowMajor;
  const Operand& left = swaps ? b : a;
  const Operand& right = swaps ? a : b;
  const Index rows = swaps ? n : m;
  const Index columns = swaps ? m : n;
  const bool left_is_packed = may_be_packed && left.trans == CblasPacked;
  const bool right_is_packed = may_be_packed && right.trans == CblasPacked;
  const int position = !is_layout(layout)                                                   ? 0
                       : !left_is_packed && !left.has_valid_trans()                         ? 1
                       : !right_is_packed && !right.has_valid_trans()                       ? 2
                       : rows < 0                                                           ? 3
                       : columns < 0                                                        ? 4
                       : k < 0                                                              ? 5
                       : !left_is_packed && !left.has_valid_ld(CblasColMajor, rows, k)      ? 8
                       : !right_is_packed && !right.has_valid_ld(CblasColMajor, k, columns) ? 10
                       : !c.has_valid_ld(CblasColMajor, rows, columns)                      ? 13
                                                                                            : -1;
  if (position >= 0) report_bad_argument(dtype, routine, position);
  return position < 0;
}

bool Gemm::changes_nothing() const {
  return m == 0 || n == 0 || ((k == 0 || equals(options.alpha, 0)) && equals(options.beta, 1));
}

void gemm(const Gemm& call) {
  if (call.is_valid("GEMM") && !call.changes_nothing() && !run_if_small(call)) run(call);
}

void gemv(DType dtype, int layout, Index m, Index n, const Operand& a, const Operand& x, const Operand& y,
          const ProductOptions& options) {
  const bool swaps = layout == CblasRowMajor;
  const int position = !is_layout(layout)                                  ? 0
                       : !a.has_valid_trans()                              ? 1
                       : (swaps ? n : m) < 0                               ? 2
                       : (swaps ? m : n) < 0                               ? 3
                       : !Operand{a.data, a.ld}.has_valid_ld(layout, m, n) ? 6
                       : x.ld == 0                                         ? 8
                       : y.ld == 0                                         ? 11
                                                                           : -1;
  if (position >= 0) return report_bad_argument(dtype, "GEMV", position);
  // Unlike gemm, gemv leaves y alone when there is nothing to sum.
  if (m == 0 || n == 0 || (equals(options.alpha, 0) && equals(options.beta, 1))) return;

  const auto vector = [&](const Operand& operand, Index length) {
    const Index first =
        operand.ld < 0 && length > 0 ? (1 - length) * operand.ld * static_cast<Index>(size_of(dtype)) : 0;
    return View(static_cast<std::byte*>(const_cast<void*>(operand.data)) + first, dtype, {length},
                {operand.ld});
  };
  const Index rows = a.trans == CblasNoTrans ? m : n;
  const Index depth = equals(options.alpha, 0) ? 0 : a.trans == CblasNoTrans ? n : m;
  // As a product with one column, whose leading dimensions are the increments.
  const Operand row_major{a.data, a.ld, a.has_adjacent_columns(layout) ? CblasNoTrans : CblasTrans};
  if (x.ld > 0 && y.ld > 0 && run_if_small({dtype, CblasRowMajor, rows, 1, depth, row_major, x, y, options}))
    return;
  guarded([&] { return vector(y, rows); },
          [&](const View& out) {
            const HonestFlags flags([&] { return out; });
            multiply({a.view(dtype, layout, rows, depth), is_conjugated(dtype, a)}, {vector(x, depth)}, out,
                     options);
          });
}

void gemm_group(const Gemm& call, Index count, const void* const* a, const void* const* b, void* const* c) {
  if (call.changes_nothing()) return;
  const bool is_batch = count > 1 && !needs_single_calls(call);
  if (is_batch) {
    const auto a_step = even_step(a, count, call.dtype);
    const auto b_step = even_step(b, count, call.dtype);
    const auto c_step = even_step(c, count, call.dtype);
    if (a_step && b_step && c_step && *c_step != 0) {
      return run_strided(on_matrices(call, a[0], b[0], c[0]), count, *a_step, *b_step, *c_step);
    }
  }
  constexpr Index most_at_once = 256;
  for (Index first = 0; first < count; first += most_at_once) {
    const Index end = std::min(count, first + most_at_once);
    if (is_batch && run_as_group(call, end - first, a + first, b + first, c + first)) continue;
    for (Index i = first; i < end; ++i) run(on_matrices(call, a[i], b[i], c[i]));
  }
}

void gemm_strided(const Gemm& call, Index count, Index a_step, Index b_step, Index c_step) {
  constexpr std::string_view routine = "GEMM_BATCH_STRIDED";
  if (!call.is_valid(routine)) return;
  if (count < 0) return report_bad_argument(call.dtype, routine, 17);
  if (call.changes_nothing() || count == 0) return;
  if (count > 1 && c_step == 0) return report_bad_argument(call.dtype, routine, 16);
  Gemm used = call;
  if (equals(call.options.alpha, 0)) used.k = 0;
  run_strided(used, count, a_step, b_step, c_step);
}

}  // namespace oarlock::dropin
