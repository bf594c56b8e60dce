#pragma once

#include <nanobind/stl/array.h>

#include "bindings.hpp"
#include "oarlock/convolution.hpp"

namespace oarlock::python {

using Numbers = std::vector<std::int64_t>;
/// `oarlock._convolution.Steps`
using Steps = std::array<Numbers, 5>;

inline ConvolutionOptions options_with(const Steps& steps) {
  const auto& [stride, dilation, padding, end_padding, output_padding] = steps;
  return {.stride = Dims(stride),
          .dilation = Dims(dilation),
          .padding = Dims(padding),
          .end_padding = Dims(end_padding),
          .output_padding = Dims(output_padding)};
}

inline PoolOptions pool_options_with(const Numbers& kernel, const Steps& steps, bool ceil_mode) {
  const ConvolutionOptions given = options_with(steps);
  return {.kernel = Dims(kernel),
          .stride = given.stride,
          .dilation = given.dilation,
          .padding = given.padding,
          .end_padding = given.end_padding,
          .ceil_mode = ceil_mode};
}

/// A `KernelLayout`: three sizes, the groups, and whether it is transposed.
using KernelNumbers = std::array<std::int32_t, 5>;

inline KernelNumbers numbers_of(const KernelLayout& kernel) {
  return {kernel.shape[0], kernel.shape[1], kernel.shape[2], kernel.groups, kernel.is_transposed};
}

inline KernelLayout kernel_from(const KernelNumbers& numbers) {
  return {
      .shape = {numbers[0], numbers[1], numbers[2]}, .groups = numbers[3], .is_transposed = numbers[4] != 0};
}

}  // namespace oarlock::python
