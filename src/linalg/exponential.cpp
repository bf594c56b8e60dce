// The exponential of one larger matrix, by scaling and squaring.

#include <cmath>

#include "kernels/pade.hpp"
#include "linalg/engine.hpp"

namespace oarlock::linalg {
namespace {

/// The lines along which a matrix is contiguous, as real numbers.
template <class Real>
struct Lines {
  explicit Lines(const Matrix& a)
      : matrix(a.column_stride == 1 ? a : a.t()), parts(is_complex(a.dtype) ? 2 : 1) {}

  std::span<Real> operator[](Index i) const {
    return {static_cast<Real*>(matrix.at(i, 0)), static_cast<std::size_t>(matrix.columns * parts)};
  }

  Matrix matrix;
  Index parts;
};

template <class Real>
class Exponential {
  using Pade = kernels::Pade<Real>;

 public:
  Exponential(const Engine& engine, Workspace& workspace, Index order)
      : engine_(engine), workspace_(workspace), n_(order) {}

  Status compute(const Matrix& input, const Matrix& output) {
    const Matrix a = new_matrix();
    copy(input, a);
    const double largest = largest_part(a);
    if (!std::isfinite(largest)) return Status::not_finite;
    const int squarings = squarings_for(a, largest);
    scale_by_power_of_two(a, -squarings);
    Matrix result = approximate(a), spare = a;
    for (int i = 0; i < squarings; ++i) {
      engine_.multiply(result, result, spare);
      std::swap(result, spare);
    }
    copy(result, output);
    return Status::ok;
  }

 private:
  Matrix new_matrix() const { return engine_.matrix(workspace_, n_, n_); }

  Matrix product(const Matrix& a, const Matrix& b) const {
    const Matrix result = new_matrix();
    engine_.multiply(a, b, result);
    return result;
  }

  int squarings_for(const Matrix& a, double largest) const {
    if (largest * 2 * static_cast<double>(n_) <= Pade::reach) return 0;
    const Lines<Real> lines(a);
    const std::span<double> weights(workspace_.array<double>(n_), n_),
        sums(workspace_.array<double>(n_ * lines.parts), n_ * lines.parts);
    std::ranges::fill(weights, 1 / largest);
    double log_size = std::log2(largest / Pade::reach);
    for (int power = 0; power < Pade::probed_power; ++power) {
      std::ranges::fill(sums, 0);
      for (Index i = 0; i < n_; ++i) {
        const std::span<const Real> line = lines[i];
        for (std::size_t j = 0; j < line.size(); ++j) sums[j] += weights[i] * std::abs(line[j]);
      }
      for (Index j = 0; j < n_; ++j) weights[j] = lines.parts == 1 ? sums[j] : sums[2 * j] + sums[2 * j + 1];
      const double growth = std::ranges::max(weights);
      if (growth == 0) return 0;
      for (double& weight : weights) weight = weight / growth / largest;
      log_size += std::log2(growth) / Pade::probed_power;
    }
    return std::max(0, static_cast<int>(std::ceil(log_size)));
  }

  /// sum += weight·term
  void add(const Matrix& sum, double weight, const Matrix& term) const {
    const Lines<Real> to(sum), from(term);
    for (Index i = 0; i < n_; ++i) {
      const std::span<Real> line = to[i], other = from[i];
      for (std::size_t j = 0; j < line.size(); ++j) line[j] += static_cast<Real>(weight) * other[j];
    }
  }

  /// The sum of coefficient(first + 2k)·a^2k over k, from the powers 2, 4 and 6.
  Matrix polynomial(std::size_t first, const std::array<Matrix, 3>& powers) const {
    const auto add_powers = [&](const Matrix& sum, std::size_t lowest) {
      for (std::size_t k = 0; k < powers.size(); ++k) add(sum, Pade::coefficients[lowest + 2 * k], powers[k]);
    };
    const Matrix sum = new_matrix();
    fill(sum, 0);
    if (Pade::degree > 7) {
      const Workspace::Scope scope(workspace_);
      const Matrix high = new_matrix();
      fill(high, 0);
      add_powers(high, first + 8);
      engine_.multiply(powers[2], high, sum);
    }
    add_powers(sum, first + 2);
    for (Index i = 0; i < n_; ++i) set(sum, i, i, get(sum, i, i) + Pade::coefficients[first]);
    return sum;
  }

  Matrix approximate(const Matrix& a) const {
    const Matrix second = product(a, a), fourth = product(second, second);
    const std::array powers{second, fourth, product(second, fourth)};
    const Matrix numerator = polynomial(0, powers), odd = product(a, polynomial(1, powers));
    const Matrix &denominator = second, &lu = fourth;
    copy(numerator, denominator);
    add(denominator, -1, odd);
    add(numerator, 1, odd);
    const Pivots pivots(workspace_.array<std::int32_t>(n_), n_);
    engine_.factor_lu(workspace_, denominator, lu, pivots);
    engine_.swap_rows(numerator, pivots);
    engine_.solve({lu, /*upper=*/false, /*unit_diagonal=*/true}, numerator);
    engine_.solve({lu, /*upper=*/true}, numerator);
    return numerator;
  }

  const Engine& engine_;
  Workspace& workspace_;
  Index n_;
};

}  // namespace

Status exponential(const Engine& engine, Workspace& workspace, const Family& family) {
  const Matrix &a = family.input(0), &result = family.output(0);
  return real_type_of(a.dtype) == DType::f32
             ? Exponential<float>(engine, workspace, a.rows).compute(a, result)
             : Exponential<double>(engine, workspace, a.rows).compute(a, result);
}

}  // namespace oarlock::linalg
