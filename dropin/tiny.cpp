#include "tiny.hpp"

#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>

#ifdef __x86_64__
#define OARLOCK_WITH_FMA [[gnu::target("avx2,fma")]]
#else
#define OARLOCK_WITH_FMA
#endif

namespace oarlock::dropin {
namespace {

constexpr Index largest = 8;

/// A trace or a vendor should see every call.
bool is_allowed() {
  enum State { unknown, allowed, forbidden };
  static constinit std::atomic<State> state = unknown;
  if (state.load(std::memory_order_relaxed) == unknown) [[unlikely]] {
    try {
      const bool is_plain =
          context().options().backend == "native" && std::getenv("OARLOCK_TRACE") == nullptr;
      state = is_plain && context().isa() != Isa::portable ? allowed : forbidden;
    } catch (const std::exception&) {
      return false;  // The library's own path reports it.
    }
  }
  return state.load(std::memory_order_relaxed) == allowed;
}

/// Row-major, with `Columns` columns. Every sum is made before any is stored, so c may overlap an input.
template <class T, int Columns>
OARLOCK_WITH_FMA void multiply(Index rows, const Operand& left, const Operand& right, const Gemm& call) {
  using Row = std::array<T, Columns>;
  const auto* a = static_cast<const T*>(left.data);
  const auto* b = static_cast<const T*>(right.data);
  const Index a_row_step = left.trans == CblasNoTrans ? left.ld : 1;
  const Index a_step = left.trans == CblasNoTrans ? 1 : left.ld;
  Index b_step = right.ld;
  std::array<T, largest * Columns> turned;
  if (right.trans != CblasNoTrans) {
    for (Index step = 0; step < call.k; ++step) {
      for (int column = 0; column < Columns; ++column)
        turned[step * Columns + column] = b[column * right.ld + step];
    }
    b = turned.data();
    b_step = Columns;
  }

  std::array<Row, largest> sums;
  for (Index row = 0; row < rows; ++row) {
    Row sum{};
    for (Index step = 0; step < call.k; ++step) {
      const T factor = a[row * a_row_step + step * a_step];
#pragma omp simd
      for (int column = 0; column < Columns; ++column)
        sum[column] = std::fma(factor, b[step * b_step + column], sum[column]);
    }
    sums[row] = sum;
  }

  const auto alpha = static_cast<T>(call.options.alpha.real());
  const auto beta = static_cast<T>(call.options.beta.real());
  for (Index row = 0; row < rows; ++row) {
    T* c = static_cast<T*>(const_cast<void*>(call.c.data)) + row * call.c.ld;
    if (beta == 0) {
      for (int column = 0; column < Columns; ++column) c[column] = alpha * sums[row][column];
    } else {
      for (int column = 0; column < Columns; ++column)
        c[column] = std::fma(beta, c[column], alpha * sums[row][column]);
    }
  }
}

template <class T>
constexpr std::array by_columns{multiply<T, 1>, multiply<T, 2>, multiply<T, 3>, multiply<T, 4>,
                                multiply<T, 5>, multiply<T, 6>, multiply<T, 7>, multiply<T, 8>};

}  // namespace

bool multiply_if_tiny(const Gemm& call) noexcept {
  const bool is_real = call.dtype == DType::f32 || call.dtype == DType::f64;
  if (std::max({call.m, call.n, call.k}) > largest || !is_real || call.k == 0 ||
      call.options.alpha.real() == 0 || !is_allowed())
    return false;
  const auto& kernels = call.dtype == DType::f32 ? by_columns<float> : by_columns<double>;
  if (call.layout == CblasRowMajor) {
    kernels[call.n - 1](call.m, call.a, call.b, call);
  } else {
    kernels[call.m - 1](call.n, call.b, call.a, call);
  }
  return true;
}

}  // namespace oarlock::dropin
