#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "worker.hpp"

namespace bench {

/// The operands of a linalg case, the same for every contender: `count` row-major matrices of order n. All
/// contenders leave a and b unchanged.
///
///   lu               factors x and pivots
///   inv              x = a⁻¹
///   solve            s = a⁻¹·b
///   cholesky         the lower triangle of x
///   cholesky_solve   the same, and s = a⁻¹·b
///   eigh             values s, vectors x
///   svd              x·diag(s)·vh
template <class T>
struct DecompositionData {
  explicit DecompositionData(const Case& wanted)
      : operation(wanted.operation), n(wanted.number("n")), count(wanted.number("count", 1)) {
    std::mt19937 engine(1);
    std::uniform_real_distribution<T> uniform(-1, 1);
    std::generate_n(a, count * n * n, [&] { return uniform(engine); });
    std::generate_n(b, count * n, [&] { return uniform(engine); });
    const bool is_definite = operation.starts_with("cholesky");
    if (!is_definite && operation != "eigh") return;
    for (T* matrix = a; matrix < a + count * n * n; matrix += n * n) {
      for (Index i = 0; i < n; ++i) {
        for (Index j = 0; j < i; ++j) matrix[j * n + i] = matrix[i * n + j];
        if (is_definite) matrix[i * n + i] += n + 1;
      }
    }
  }

  /// The largest residual among sampled elements, relative to the sum of its terms' magnitudes. Clears the
  /// results.
  double error() const {
    std::mt19937 engine(2);
    double worst = 0;
    for (int sample = 0; sample < 200; ++sample) {
      const auto pick = [&](Index limit) { return static_cast<Index>(engine() % limit); };
      const Index matrix = pick(count), i = pick(n), j = pick(i + 1);
      if (const double found = residual(matrix, i, j); !(found <= worst))
        worst = std::isnan(found) ? HUGE_VAL : found;
    }
    std::fill_n(x, count * n * n, 0);
    std::fill_n(s, count * n, 0);
    return worst;
  }

  T* array(Index size) {
    return static_cast<T*>(memory.emplace_back(allocate(size * Index{sizeof(T)})).get());
  }

  std::string operation;
  Index n, count;
  std::vector<std::shared_ptr<void>> memory;
  T *a = array(count * n * n), *x = array(count * n * n), *vh = array(count * n * n);
  T *b = array(count * n), *s = array(count * n);
  std::vector<std::int32_t> pivots = std::vector<std::int32_t>(count * n);
  /// LAPACK is not charged for turning x. Its LU is then that of aᵀ, with pivots that count from 1.
  bool x_is_transposed = false;

 private:
  Index row_before_swaps(Index matrix, Index row) const {
    for (Index k = n - 1; k >= 0; --k) {
      const Index other = pivots[matrix * n + k] - x_is_transposed;
      row = row == k ? other : row == other ? k : row;
    }
    return row;
  }

  double residual(Index matrix, Index i, Index j) const {
    const auto at = [&](const T* stack, Index row, Index column) -> double {
      return stack[(matrix * n + row) * n + column];
    };
    const auto vector = [&](Index row, Index k) { return x_is_transposed ? at(x, k, row) : at(x, row, k); };
    const bool is_solve = operation.ends_with("solve");
    double sum = operation == "inv" ? i == j : is_solve ? b[matrix * n + i] : at(a, i, j), size = 1;
    if (operation == "lu") {
      const Index row = row_before_swaps(matrix, i);
      sum = x_is_transposed ? at(a, j, row) : at(a, row, j);
    }
    for (Index k = 0; k < n; ++k) {
      const double term = is_solve                  ? at(a, i, k) * s[matrix * n + k]
                          : operation == "inv"      ? at(a, i, k) * at(x, k, j)
                          : operation == "lu"       ? (k <= j ? (k < i ? vector(i, k) : 1) * vector(k, j) : 0)
                          : operation == "cholesky" ? (k <= j ? vector(i, k) * vector(j, k) : 0)
                                                    : vector(i, k) * s[matrix * n + k] *
                                                          (operation == "svd" ? at(vh, k, j) : vector(j, k));
      sum -= term;
      size += std::abs(term);
    }
    return std::abs(sum) / size;
  }
};

/// Adds the linalg operations to a contender whose `Ways<T>(data).all()` lists its ways to do a case.
template <template <class> class Ways>
struct DecompositionOperations {
  DecompositionOperations() {
    for (const char* name : {"lu", "inv", "solve", "cholesky", "cholesky_solve", "eigh", "svd"}) {
      const Operation added(name, [](const Case& wanted) {
        return wanted.word("type") == "f64" ? trial<double>(wanted) : trial<float>(wanted);
      });
    }
  }

  template <class T>
  static Trial trial(const Case& wanted) {
    const auto data = std::make_shared<DecompositionData<T>>(wanted);
    const auto ways = std::make_shared<Ways<T>>(*data);
    return {ways->all(), [data, ways] { return data->error(); }};
  }
};

}  // namespace bench
