"""Operations along one axis. A row gets the same bits whatever the other rows, the threads and the CPU.

A result has its input's type. bfloat16 and float16 are computed in float32.
"""

from operator import index

from oarlock import _core
from oarlock._arrays import BF16, F16, F32, F64, Array, Operand, Out, cast, indices, widened
from oarlock._core import as_array


def _floats(x: Operand) -> Array:
    array = as_array(x)
    return cast(array, F64) if array.dtype.kind in "biu" else array


def _beside(x: Array, other: Operand | None) -> Array | None:
    """Another operand, in a type that is computed as x's is."""
    if other is None:
        return None
    if x.dtype == F64:
        return widened(other, F64)
    array = as_array(other)
    return array if array.dtype in (F32, BF16, F16) else widened(other, F32)


def rms_norm(
    x: Operand,
    weight: Operand | None = None,
    eps: float = 1e-5,
    *,
    residual: Operand | None = None,
    sum_out: Out = None,
    out: Out = None,
) -> Array:
    """x / sqrt(mean(x ** 2) + eps) * weight, along the last axis.

    `residual` is added to x first, and `sum_out` receives that sum.
    """
    x = _floats(x)
    return _core.rms_norm(x, _beside(x, weight), eps, _beside(x, residual), sum_out, out)


def layer_norm(
    x: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    *,
    residual: Operand | None = None,
    sum_out: Out = None,
    out: Out = None,
) -> Array:
    """(x - mean) / sqrt(variance + eps) * weight + bias, along the last axis.

    `residual` is added to x first, and `sum_out` receives that sum.
    """
    x = _floats(x)
    return _core.layer_norm(x, _beside(x, weight), _beside(x, bias), eps, _beside(x, residual), sum_out, out)


def softmax(x: Operand, axis: int = -1, *, out: Out = None) -> Array:
    """exp(x) over its sum along an axis. A row that is all -inf gives zeros."""
    return _core.softmax(_floats(x), index(axis), out)


def log_softmax(x: Operand, axis: int = -1, *, out: Out = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    return _core.log_softmax(_floats(x), index(axis), out)


def sum(x: Operand, axis: int = -1, *, out: Out = None) -> Array:
    """The sums along an axis, by default the last."""
    return _core.sum(_floats(x), index(axis), out)


def max(x: Operand, axis: int = -1, *, out: Out = None) -> Array:
    """The largest elements along an axis, by default the last. NaN counts as the largest."""
    return _core.max(_floats(x), index(axis), out)


def argmax(x: Operand, axis: int = -1, *, out: Out = None) -> Array:
    """The first positions of `max`."""
    return _core.argmax(_floats(x), index(axis), out)


def top_k(x: Operand, k: int) -> tuple[Array, Array]:
    """The k largest along the last axis, in falling order, and their positions.

    NaN counts as the largest, and of equals the first comes first.
    """
    return _core.top_k(_floats(x), index(k))


def rope(
    x: Operand,
    positions: Operand,
    frequencies: Operand | None = None,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    out: Out = None,
) -> Array:
    """Rotary embedding: turns each pair of x [..., tokens, head_size] by position * frequency.

    `positions` broadcasts to x's other axes. `frequencies` has one for each pair, in radians, and defaults to
    base ** (-2 * i / head_size); elements past the pairs pass through. A pair is half the rotated elements
    apart, as in transformers, or two neighbours if `interleaved`.
    """
    if frequencies is not None:
        frequencies = widened(frequencies, F64)
    return _core.rope(_floats(x), indices("positions", positions), frequencies, base, bool(interleaved), out)
