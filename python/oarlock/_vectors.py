"""Elementwise operations and reductions in float32 or float64. Operands broadcast; `out` may be one."""

import numpy as np

from oarlock import _core
from oarlock._arrays import (
    BF16,
    F32,
    F64,
    I8,
    U8,
    Array,
    DType,
    Operand,
    Out,
    SupportsDLPack,
    cast,
    transfer,
    widened,
)
from oarlock._core import DeviceArray, as_array
from oarlock._layers import Activation


def _float_type(dtype: DType) -> DType:
    return dtype if dtype is F32 or dtype is F64 else F32 if dtype == BF16 else np.result_type(dtype, F32)


def floats(x: Operand) -> tuple[Array, DType]:
    array = as_array(x)
    dtype = _float_type(array.dtype)
    return cast(array, dtype), dtype


def _beside(other: Array, number: object) -> Array:
    """A number with the type and the device of another operand."""
    array = np.array(number, other.dtype)
    return transfer(array, other.device) if isinstance(other, DeviceArray) else array


def _pair(a: Operand, b: Operand) -> tuple[Array, Array]:
    """As in NumPy, a Python number takes the other operand's type."""
    if type(a) in (int, float):
        right, _ = floats(b)
        return _beside(right, a), right
    left, dtype = floats(a)
    if type(b) in (int, float):
        return left, _beside(left, b)
    right, other = floats(b)
    if dtype is other:
        return left, right
    dtype = np.result_type(dtype, other)
    return cast(left, dtype), cast(right, dtype)


def add(a: Operand, b: Operand, out: Out = None) -> Array:
    """a + b"""
    return _core.add(*_pair(a, b), out)


def sub(a: Operand, b: Operand, out: Out = None) -> Array:
    """a - b"""
    return _core.sub(*_pair(a, b), out)


def mul(a: Operand, b: Operand, out: Out = None) -> Array:
    """a * b"""
    return _core.mul(*_pair(a, b), out)


def div(a: Operand, b: Operand, out: Out = None) -> Array:
    """a / b"""
    return _core.div(*_pair(a, b), out)


def square(x: Operand, out: Out = None) -> Array:
    """x * x"""
    return _core.square(*floats(x), out)


def reciprocal(x: Operand, out: Out = None) -> Array:
    """1 / x"""
    return _core.reciprocal(*floats(x), out)


def exp(x: Operand, out: Out = None) -> Array:
    """The exponential, to 1.5 units in the last place."""
    return _core.exp(*floats(x), out)


def erf(x: Operand, out: Out = None) -> Array:
    """The error function, to 2 units in the last place."""
    return _core.erf(*floats(x), out)


def log(x: Operand, out: Out = None) -> Array:
    """The natural logarithm, to 1 unit in the last place."""
    return _core.log(*floats(x), out)


def sqrt(x: Operand, out: Out = None) -> Array:
    """The square root, correctly rounded."""
    return _core.sqrt(*floats(x), out)


def pow(x: Operand, exponent: float, out: Out = None) -> Array:
    """x ** exponent, for one exponent."""
    array, dtype = floats(x)
    return _core.pow(array, exponent, dtype, out)


def activate(activation: Activation, x: Operand, out: Out = None) -> Array:
    """An activation on its own, with the same bits as in `linear`."""
    return _core.activate(str(activation), *floats(x), out)


def scale(alpha: float, x: Operand, out: Out = None) -> Array:
    """alpha * x. An int8 or uint8 x gives float32."""
    array = as_array(x)
    array, dtype = (array, F32) if array.dtype in (I8, U8) else floats(array)
    return _core.scale(alpha, array, dtype, out)


def axpy(alpha: float, x: Operand, y: Array | SupportsDLPack) -> Array:
    """y += alpha * x, in place and with one rounding. Returns y."""
    dtype = _float_type(as_array(y).dtype)
    return _core.axpy(alpha, widened(x, dtype), dtype, y)


def copy(x: Operand, out: Array | SupportsDLPack) -> Array:
    """out[...] = x, between any types. Floats round to nearest; integers truncate and saturate."""
    return _core.copy(x, as_array(out).dtype, out)


def fill(value: complex, out: Array | SupportsDLPack) -> Array:
    """out[...] = value, in any type."""
    return copy(_beside(as_array(out), value), out)


def dot(x: Operand, y: Operand) -> float:
    """The sum of the products of two operands of one shape, as in `numpy.vdot`."""
    return _core.dot(*_pair(x, y))


def asum(x: Operand) -> float:
    """The sum of magnitudes."""
    return _core.asum(floats(x)[0])


def iamax(x: Operand) -> int:
    """The row-major position of the first NaN, or else of the first largest magnitude; -1 if x is empty."""
    return _core.iamax(floats(x)[0])
