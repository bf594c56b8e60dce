#include "loops.hpp"

#include <algorithm>

namespace oarlock::dropin {
namespace {

Tensor conjugate_of(const ConstView& matrix) {
  Tensor result = Tensor::copy_of(matrix);
  const auto conjugate = [&](auto* values) {
    std::transform(values, values + result.size(), values, [](auto value) { return std::conj(value); });
  };
  if (matrix.dtype() == DType::c64) conjugate(result.data<std::complex<float>>());
  if (matrix.dtype() == DType::c128) conjugate(result.data<std::complex<double>>());
  return result;
}

void multiply_by_library(const Factor& a, const Factor& b, const View& c, const ProductOptions& options) {
  if (a.is_conjugated) return multiply_by_library({conjugate_of(a.view)}, b, c, options);
  if (b.is_conjugated) return multiply_by_library(a, {conjugate_of(b.view)}, c, options);
  with_inputs_apart(a.view, b.view, [&](const ConstView& left, const ConstView& right) {
    (c.rank() == 1   ? oarlock::gemv
     : c.rank() == 2 ? oarlock::gemm
                     : matmul)(left, right, c, options, context());
  });
}

template <class T>
T scalar_as(const Scalar& value) {
  if constexpr (std::floating_point<T>) {
    return static_cast<T>(value.real());
  } else {
    return T(std::complex(value.real(), value.imag()));
  }
}

template <class T>
void multiply_without_library(const Factor& a, const Factor& b, const View& c,
                              const ProductOptions& options) {
  if (c.rank() == 3) {
    for (Index member = 0; member < c.shape(0); ++member) {
      multiply_without_library<T>({a.view.select(0, member), a.is_conjugated},
                                  {b.view.select(0, member), b.is_conjugated}, c.select(0, member), options);
    }
    return;
  }
  multiply_in_loops([&](Index row, Index step) { return a.at<T>(row, step); },
                    [&](Index step, Index column) { return b.at<T>(step, column); }, a.view.shape(1), c,
                    scalar_as<T>(options.alpha), scalar_as<T>(options.beta));
}

}  // namespace

void multiply(const Factor& a, const Factor& b, const View& c, const ProductOptions& options) {
  if (library_does([&] { multiply_by_library(a, b, c, options); })) return;
  if (a.view.size() > 0 && (c.data() == a.view.data() || c.data() == b.view.data()))
    throw Error(ErrorCode::out_of_memory, "the output is also an input, and there is no memory for a copy");
  switch (c.dtype()) {
    case DType::f32: return multiply_without_library<float>(a, b, c, options);
    case DType::f64: return multiply_without_library<double>(a, b, c, options);
    case DType::c64: return multiply_without_library<std::complex<float>>(a, b, c, options);
    default: return multiply_without_library<std::complex<double>>(a, b, c, options);
  }
}

}  // namespace oarlock::dropin
