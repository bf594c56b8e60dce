#include "small.hpp"

#include <array>
#include <atomic>
#include <cstdlib>

#include "small_kernel.hpp"

namespace oarlock::dropin {
namespace {

/// Beyond these sides the library is as quick.
constexpr Index largest = 48;
constexpr Index largest_to_transpose = 16;

[[gnu::cold]] Isa find_isa() {
  try {
    // A trace or a vendor should see every call.
    const bool is_plain = context().options().backend == "native" && std::getenv("OARLOCK_TRACE") == nullptr;
    return is_plain ? context().isa() : Isa::portable;
  } catch (const std::exception&) {
    return Isa::portable;  // The library's own path reports it.
  }
}

template <class T>
bool run(const SmallProduct<T>& p) {
  const auto meets_c = [&](const T* first, Index last) {
    return std::less_equal()(p.c, first + last) && std::less()(first, p.c + (p.m - 1) * p.c_row_step + p.n);
  };
  if (meets_c(p.a, (p.m - 1) * p.a_row_step + (p.k - 1) * p.a_column_step) ||
      meets_c(p.b, (p.k - 1) * p.b_row_step + p.n - 1))
    return false;

  static constinit std::atomic<int> known_isa = -1;
  if (known_isa.load(std::memory_order_relaxed) < 0) known_isa = static_cast<int>(find_isa());
  switch (static_cast<Isa>(known_isa.load(std::memory_order_relaxed))) {
#ifdef __x86_64__
    case Isa::avx512: return avx512::multiply(p), true;
    case Isa::avx2: return avx2::multiply(p), true;
#endif
    default: return false;
  }
}

/// `p.b` is given as its transpose.
template <class T>
[[gnu::noinline]] bool run_transposed(SmallProduct<T> p) {
  if (std::max(p.n, p.k) > largest_to_transpose) return false;
  std::array<T, largest_to_transpose * largest_to_transpose> turned;
  for (Index column = 0; column < p.n; ++column) {
    for (Index row = 0; row < p.k; ++row) turned[row * p.n + column] = p.b[column * p.b_row_step + row];
  }
  p.b = turned.data();
  p.b_row_step = p.n;
  return run(p);
}

/// Row-major, into a `c` that is not transposed.
template <class T>
[[gnu::always_inline]] inline bool multiply_as(Index m, Index n, Index k, const Operand& a, const Operand& b,
                                               const Operand& c, const ProductOptions& options) {
  const bool is_plain = a.trans == CblasNoTrans;
  const SmallProduct<T> p{m,
                          n,
                          k,
                          static_cast<const T*>(a.data),
                          is_plain ? a.ld : 1,
                          is_plain ? 1 : a.ld,
                          static_cast<const T*>(b.data),
                          b.ld,
                          static_cast<T*>(const_cast<void*>(c.data)),
                          c.ld,
                          static_cast<T>(options.alpha.real()),
                          static_cast<T>(options.beta.real())};
  return b.trans == CblasNoTrans ? run(p) : run_transposed(p);
}

[[gnu::always_inline]] inline bool multiply(DType dtype, Index m, Index n, Index k, const Operand& a,
                                            const Operand& b, const Operand& c,
                                            const ProductOptions& options) {
  if (m > largest || n > largest || k > largest || k == 0 || options.alpha.real() == 0) return false;
  if (dtype == DType::f32) return multiply_as<float>(m, n, k, a, b, c, options);
  return dtype == DType::f64 && multiply_as<double>(m, n, k, a, b, c, options);
}

}  // namespace

bool gemm_if_small(const Gemm& call) noexcept {
  // A column-major call is the row-major one with its operands swapped.
  if (call.layout == CblasRowMajor)
    return multiply(call.dtype, call.m, call.n, call.k, call.a, call.b, call.c, call.options);
  return multiply(call.dtype, call.n, call.m, call.k, call.b, call.a, call.c, call.options);
}

bool gemv_if_small(DType dtype, int layout, Index rows, Index depth, const Operand& a, const Operand& x,
                   const Operand& y, const ProductOptions& options) noexcept {
  if (x.ld < 0 || y.ld < 0) return false;
  if (!a.has_adjacent_columns(layout) && y.ld == 1)
    return multiply(dtype, 1, rows, depth, {x.data, x.ld, CblasTrans}, {a.data, a.ld}, y, options);
  // As a single column, which uses one lane.
  const Operand matrix{a.data, a.ld, a.has_adjacent_columns(layout) ? CblasNoTrans : CblasTrans};
  return std::max(rows, depth) <= largest_to_transpose &&
         multiply(dtype, rows, 1, depth, matrix, x, y, options);
}

}  // namespace oarlock::dropin
