// A recurrent layer h[t] = tanh(x[t] + h[t - 1]·Wᵀ) over sequences of different lengths, forward and
// backward. Sequences are sorted longest first, so those still running at a step are its first rows. One
// packed copy of W serves that shrinking batch in both directions.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <oarlock/oarlock.hpp>
#include <random>
#include <span>
#include <vector>

namespace {

using oarlock::DType;
using oarlock::Tensor;
using oarlock::View;

constexpr std::int64_t width = 12;

/// A ragged batch laid out step after step.
class Steps {
 public:
  /// `lengths` never rise.
  explicit Steps(const std::vector<std::int64_t>& lengths) {
    for (std::int64_t t = 0; t < lengths.front(); ++t)
      offsets_.push_back(offsets_.back() +
                         std::ranges::count_if(lengths, [t](auto length) { return length > t; }));
  }

  std::size_t count() const { return offsets_.size() - 1; }
  std::int64_t rows() const { return offsets_.back(); }
  View at(Tensor& all, std::size_t t) const { return all.view().slice(0, offsets_[t], offsets_[t + 1]); }
  /// The rows of step t - 1 whose sequences reach step t.
  View before(Tensor& all, std::size_t t) const {
    return at(all, t - 1).slice(0, 0, offsets_[t + 1] - offsets_[t]);
  }

 private:
  std::vector<std::int64_t> offsets_{0};
};

Tensor forward(const Steps& steps, const Tensor& x, const oarlock::PackedWeight& w) {
  Tensor h = x.clone();
  oarlock::activate(oarlock::Activation::tanh, steps.at(h, 0), steps.at(h, 0));
  for (std::size_t t = 1; t < steps.count(); ++t)
    oarlock::linear(steps.before(h, t), w, steps.at(h, t),
                    {.activation = oarlock::Activation::tanh, .beta = 1});
  return h;
}

double loss(const Tensor& h) { return oarlock::dot(h, h) / 2; }

struct Gradients {
  Tensor x;
  Tensor weight;
};

Gradients backward(const Steps& steps, Tensor h, const oarlock::PackedWeight& w) {
  Tensor slope(DType::f64, h.shape());  // Of tanh: 1 - h².
  const double one = 1;
  oarlock::square(h, slope);
  oarlock::sub(oarlock::view(&one, {1}), slope, slope);

  // `x` starts as the loss's own gradient, and each step adds to the one before.
  Gradients gradients{h.clone(), Tensor::zeros(DType::f64, w.shape())};
  for (std::size_t t = steps.count(); t-- > 0;) {
    const View step = steps.at(gradients.x, t);
    oarlock::mul(step, steps.at(slope, t), step);
    if (t == 0) break;
    oarlock::linear_transposed(step, w, steps.before(gradients.x, t), {.beta = 1});
    oarlock::gemm(step.t(), steps.before(h, t), gradients.weight, {.beta = 1});
  }
  return gradients;
}

std::span<double> elements(Tensor& tensor) {
  return {tensor.data<double>(), static_cast<std::size_t>(tensor.size())};
}

}  // namespace

int main() {
  const Steps steps({9, 7, 7, 4, 1});
  Tensor x(DType::f64, {steps.rows(), width});
  Tensor weight(DType::f64, {width, width});
  std::mt19937 random(1);
  for (Tensor* tensor : {&x, &weight})
    std::ranges::generate(elements(*tensor), [&] { return std::normal_distribution(0.0, 0.3)(random); });

  oarlock::PackedWeight w = oarlock::pack(weight);
  Gradients gradients = backward(steps, forward(steps, x, w), w);

  // Central differences, packing the changed weight again in place.
  double worst = 0;
  const auto check = [&](std::span<double> parameters, std::span<const double> gradient) {
    constexpr double nudge = 1e-6;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const double original = parameters[i];
      const auto loss_at = [&](double value) {
        parameters[i] = value;
        oarlock::repack(weight, w);
        return loss(forward(steps, x, w));
      };
      const double slope = (loss_at(original + nudge) - loss_at(original - nudge)) / (2 * nudge);
      parameters[i] = original;
      if (const double error = std::abs(slope - gradient[i]); !(error <= worst)) worst = error;
    }
  };
  check(elements(x), elements(gradients.x));
  check(elements(weight), elements(gradients.weight));
  std::printf("the largest error of a gradient is %.1e\n", worst);
  return worst < 1e-6 ? 0 : 1;
}
