#pragma once

#include <cstdint>

#include "oarlock/activation.hpp"
#include "oarlock/context.hpp"
#include "oarlock/dtype.hpp"
#include "oarlock/export.hpp"
#include "oarlock/view.hpp"

// Operands have any rank and strides, and are f32 or f64 unless said otherwise. Inputs broadcast to the
// output's shape. An output may be exactly one of the inputs, but may not overlap one in any other way.

namespace oarlock {

/// Every element type. Throws if an integer type cannot hold the value.
OARLOCK_API void fill(Scalar value, const View& y, const Context& context = {});

/// Every element type, converting as it goes: floats round to nearest, and conversion to an integer truncates
/// and saturates, with NaN giving 0. Complex to real is refused.
OARLOCK_API void copy(const ConstView& x, const View& y, const Context& context = {});

/// y += alpha·x
OARLOCK_API void axpy(double alpha, const ConstView& x, const View& y, const Context& context = {});

/// y = alpha·x. x may also be i8 or u8.
OARLOCK_API void scale(double alpha, const ConstView& x, const View& y, const Context& context = {});

OARLOCK_API void add(const ConstView& a, const ConstView& b, const View& y, const Context& context = {});
OARLOCK_API void sub(const ConstView& a, const ConstView& b, const View& y, const Context& context = {});
OARLOCK_API void mul(const ConstView& a, const ConstView& b, const View& y, const Context& context = {});
OARLOCK_API void div(const ConstView& a, const ConstView& b, const View& y, const Context& context = {});

OARLOCK_API void square(const ConstView& x, const View& y, const Context& context = {});
OARLOCK_API void reciprocal(const ConstView& x, const View& y, const Context& context = {});
/// The exponent is rounded to the element type. Special values are those of `std::pow`.
OARLOCK_API void pow(const ConstView& x, double exponent, const View& y, const Context& context = {});
OARLOCK_API void exp(const ConstView& x, const View& y, const Context& context = {});
OARLOCK_API void erf(const ConstView& x, const View& y, const Context& context = {});
/// These two are for the CPU.
OARLOCK_API void log(const ConstView& x, const View& y, const Context& context = {});
OARLOCK_API void sqrt(const ConstView& x, const View& y, const Context& context = {});

/// An activation on its own, with the same bits as in `linear`.
OARLOCK_API void activate(Activation activation, const ConstView& x, const View& y,
                          const Context& context = {});

/// The sum of the products of two operands of one shape.
OARLOCK_API double dot(const ConstView& x, const ConstView& y, const Context& context = {});
/// The sum of magnitudes.
OARLOCK_API double asum(const ConstView& x, const Context& context = {});
/// The row-major position, from 0, of the first NaN or else the first largest magnitude; -1 if x is empty.
OARLOCK_API std::int64_t iamax(const ConstView& x, const Context& context = {});

}  // namespace oarlock
