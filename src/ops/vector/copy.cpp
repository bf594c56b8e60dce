#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cuda/vectors.hpp"
#include "oarlock/vector.hpp"
#include "ops/vector/walk.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using Operand = ElementWalk::Operand;

void check_output(const Checks& checks, const View& y) {
  checks.given("y", y);
  checks.writable("y", y);
}

template <std::integral T>
bool can_hold(const Scalar& value) {
  using Limits = std::numeric_limits<T>;
  const double real = value.real();
  // Every integer fits the 64-bit type of its sign, though it may round up to the bound as a double.
  if (value.is_integer() && sizeof(T) == 8)
    return Limits::is_signed ? (real < 0) == (value.integer() < 0) : real >= 0;
  return real == std::trunc(real) && real >= Limits::min() && real < std::ldexp(1.0, Limits::digits);
}

template <class T>
T element_from(const Scalar& value) {
  if constexpr (is_complex(dtype_of<T>)) {
    return T(std::complex(value.real(), value.imag()));
  } else {
    if (value.imag() != 0)
      fail(ErrorCode::type_mismatch, "fill: the value is complex but y is {}", dtype_of<T>);
    if constexpr (std::integral<T>) {
      if (!can_hold<T>(value))
        fail(ErrorCode::out_of_range, "fill: y is {}, which cannot hold {}", dtype_of<T>, value.real());
      if (value.is_integer()) return static_cast<T>(value.integer());
    }
    return static_cast<T>(value.real());
  }
}

}  // namespace

void fill(Scalar value, const View& y, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "fill", y);
  check_output(Checks("fill"), y);
  alignas(cache_line) std::array<std::byte, cache_line> pattern;
  visit_dtype(y.dtype(), [&]<class T>(std::type_identity<T>) {
    const T element = element_from<T>(value);
    for (std::size_t at = 0; at < pattern.size(); at += sizeof(T))
      std::memcpy(&pattern[at], &element, sizeof(T));
  });
  if (y.size() == 0) return;
  if (!y.place().is_cpu()) return cuda::fill(pattern.data(), y, state);

  const Index element = bytes_of(y.dtype());
  const ElementWalk walk(y, y.strides(), y.strides());
  const Index stride = walk.stride(Operand::output);
  const ConvertRun spread = converter(y.dtype(), y.dtype());
  walk.run(state, threads_for(state, y.size(), elements_per_thread), [&](const auto& offsets, Index length) {
    void* to = advance(y.data(), offsets[Operand::output] * element);
    if (stride != 1) return spread(pattern.data(), 0, to, stride, length);
    kernels::copy_kernels(state.isa).repeat(pattern.data(), to, length * element);
  });
}

void copy(const ConstView& x, const View& y, const Context& context) {
  const ContextState& state = state_of(context);
  if (state.is_direct && is_flat(y, elements_per_thread) && are_flat_twins(x, y) &&
      !byte_range(x).meets(byte_range(y))) {
    std::memcpy(y.data(), x.data(), y.size() * size_of(y.dtype()));
    return;
  }
  const Trace trace(state, "copy", x, y);
  constexpr Checks checks("copy");
  check_output(checks, y);
  const Dims strides = checked_input_strides(checks, "x", x, y);
  if (is_complex(x.dtype()) && !is_complex(y.dtype())) {
    fail(ErrorCode::type_mismatch, "copy: x is {} but y is {}, which has no imaginary part", x.dtype(),
         y.dtype());
  }
  if (y.size() == 0) return;
  if (!y.place().is_cpu()) return cuda::copy(x, y, state);

  const ElementWalk walk(y, strides, strides);
  const Conversion convert(state.isa, x.dtype(), y.dtype());
  walk.run(state, threads_for(state, y.size(), elements_per_thread), [&](const auto& offsets, Index length) {
    convert(advance(x.data(), offsets[Operand::first] * bytes_of(x.dtype())), walk.stride(Operand::first),
            advance(y.data(), offsets[Operand::output] * bytes_of(y.dtype())), walk.stride(Operand::output),
            length);
  });
}

}  // namespace oarlock
