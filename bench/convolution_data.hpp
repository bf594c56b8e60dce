#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "worker.hpp"

namespace bench {

/// The operands of a convolution of one image, the same for every contender. x and y have channels last, and
/// the weight is [outputs, inputs / groups, height, width]. With `axes=1` the height is 1.
struct ConvolutionData {
  struct Extent {
    Index input, kernel, stride, padding;
    Index output() const { return (input + 2 * padding - kernel) / stride + 1; }
  };

  explicit ConvolutionData(const Case& wanted)
      : inputs(wanted.number("inputs")),
        outputs(wanted.number("outputs")),
        groups(wanted.number("groups")),
        width{wanted.number("size"), wanted.number("kernel"), wanted.number("stride"),
              wanted.number("padding")},
        height(wanted.number("axes") == 2 ? width : Extent{1, 1, 1, 0}),
        activation(wanted.word("activation")),
        x_(normal(height.input * width.input * inputs, 1)),
        weight_(normal(outputs * depth(), 1 / std::sqrt(static_cast<float>(depth())))),
        bias_(normal(outputs, 1)),
        y_(allocate(y_size() * Index{sizeof(float)})) {}

  float* x() const { return static_cast<float*>(x_.get()); }
  float* weight() const { return static_cast<float*>(weight_.get()); }
  float* bias() const { return static_cast<float*>(bias_.get()); }
  float* y() const { return static_cast<float*>(y_.get()); }

  /// The largest error among sampled results, which are about 1 in size. Clears the results.
  double error() const {
    std::mt19937_64 random(2);  // NOLINT(cert-msc51-cpp)
    double worst = 0;
    for (int sample = 0; sample < 200; ++sample) {
      const Index at = sample == 0 ? y_size() - 1 : static_cast<Index>(random() % y_size());
      const double error = std::abs(y()[at] - expected(at / outputs, at % outputs));
      worst = error <= worst || std::isnan(worst) ? worst : error;
    }
    std::fill_n(y(), y_size(), 0.0F);
    return worst;
  }

  Index inputs, outputs, groups;
  Extent width, height;
  std::string activation;

 private:
  Index depth() const { return inputs / groups * height.kernel * width.kernel; }
  Index y_size() const { return height.output() * width.output() * outputs; }

  static std::shared_ptr<void> normal(Index count, float deviation) {
    std::shared_ptr<void> values = allocate(count * Index{sizeof(float)});
    std::mt19937 random(count);
    std::normal_distribution<float> draw(0, deviation);
    std::generate_n(static_cast<float*>(values.get()), count, [&] { return draw(random); });
    return values;
  }

  double expected(Index pixel, Index output) const {
    double sum = bias()[output];
    for (Index step = 0; step < depth(); ++step) {
      const Index tap = step % (height.kernel * width.kernel);
      const Index channel =
          output / (outputs / groups) * (inputs / groups) + step / (height.kernel * width.kernel);
      const Index row = pixel / width.output() * height.stride - height.padding + tap / width.kernel;
      const Index column = pixel % width.output() * width.stride - width.padding + tap % width.kernel;
      if (row < 0 || row >= height.input || column < 0 || column >= width.input) continue;
      sum += double{x()[(row * width.input + column) * inputs + channel]} * weight()[output * depth() + step];
    }
    if (activation == "relu") return std::max(sum, 0.0);
    if (activation == "hardswish") return sum * std::clamp(sum + 3, 0.0, 6.0) / 6;
    return activation == "gelu" ? sum * std::erfc(-sum / std::sqrt(2.0)) / 2 : sum;
  }

  std::shared_ptr<void> x_, weight_, bias_, y_;
};

}  // namespace bench
