#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "worker.hpp"

namespace bench {

/// The operands of `vector op=axpy|add|mul|dot|exp n=LENGTH`, the same for every contender. `offset` elements
/// put them off their cache lines.
template <class T>
struct VectorData {
  static constexpr T alpha = 0x1p-10;

  explicit VectorData(const Case& wanted) : operation(wanted.word("op")), n(wanted.number("n")) {
    // One block, with the arrays a quarter of a page out of step, so that loads do not alias stores.
    constexpr Index page = 4096 / sizeof(T);
    const Index step = (n + page - 1) / page * page + page / 4;
    memory = allocate((3 * step + page) * Index{sizeof(T)});
    y = static_cast<T*>(memory.get()) + wanted.number("offset");
    a = y + step;
    b = a + step;
    std::minstd_rand random(1);
    std::uniform_real_distribution<T> uniform(-4, 4);
    for (T* values : {a, b}) std::generate_n(values, n, [&] { return uniform(random); });
  }

  /// The error that one run leaves. Clears the result.
  double error() {
    double worst = 0;
    double sum = 0;
    double scale = 0;
    const bool is_dot = operation == "dot";
    for (Index i = 0; i < n; i += is_dot ? 1 : 1 + n / 1000) {
      const double p = a[i];
      const double q = b[i];
      sum += p * q;
      scale += std::abs(p * q);
      if (is_dot) continue;
      const double expected = operation == "axpy"  ? alpha * p
                              : operation == "add" ? p + q
                              : operation == "mul" ? p * q
                                                   : std::exp(p);
      if (const double found = std::abs(y[i] - expected) / (std::abs(expected) + 1e-30); !(found <= worst))
        worst = found;
    }
    if (is_dot) worst = std::abs(y[0] - sum) / scale;
    std::fill_n(y, n, T{0});
    return worst;
  }

  std::string operation;
  Index n;
  std::shared_ptr<void> memory;
  T* a;
  T* b;
  T* y;  // Its first element takes the result of `dot`.
};

}  // namespace bench
