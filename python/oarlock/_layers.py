"""Dense layers on packed weights."""

from typing import Literal, TypeAlias

from oarlock import _core
from oarlock._arrays import I8, U8, Array, Operand, Out, widened
from oarlock._core import as_array
from oarlock._weights import PackedWeight, not_packed

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid"]
Arithmetic: TypeAlias = Literal["full", "bf16", "int8"]


def layer_input(x: Operand, weight: PackedWeight) -> Array:
    array = as_array(x)
    if array.dtype is weight._dtype or (array.dtype in (I8, U8) and weight.storage == "int8"):
        return array
    return widened(x if isinstance(x, list | tuple) else array, weight._dtype)


def linear(
    x: Operand,
    weight: PackedWeight,
    bias: Operand | None = None,
    activation: Activation | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    arithmetic: Arithmetic = "full",
    out: Out = None,
) -> Array:
    """activation(alpha * x @ weight.T + beta * out + bias), for x [..., inputs].

    A row gets the same bits whatever the other rows, the thread count and the CPU. `arithmetic` "bf16" or
    "int8" rounds x to the weight's storage, which is faster. On int8 storage, an int8 or uint8 x gives the
    exact int32 sums of the stored integers.
    """
    if not isinstance(weight, PackedWeight):
        raise not_packed("linear", weight)
    if bias is not None:
        bias = widened(bias, weight._dtype)
    return _core.linear(
        layer_input(x, weight), weight._packed, bias, str(activation or "none"), alpha, beta, arithmetic, out
    )


def linear_transposed(
    dy: Operand, weight: PackedWeight, *, alpha: float = 1.0, beta: float = 0.0, out: Out = None
) -> Array:
    """alpha * dy @ weight + beta * out, for dy [..., outputs]: the backward pass on the same packed copy."""
    if not isinstance(weight, PackedWeight):
        raise not_packed("linear_transposed", weight)
    return _core.linear_transposed(widened(dy, weight._dtype), weight._packed, alpha, beta, out)
