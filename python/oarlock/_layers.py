"""Dense layers on packed weights."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oarlock import _core
from oarlock._arrays import BF16, F16, I32, Array, DType, Operand, Out, widened
from oarlock._core import as_array
from oarlock._weights import PackedWeight, not_packed

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "relu6", "hardswish"]
Arithmetic: TypeAlias = Literal["full", "bf16", "int8", "int16"]


class ClampedGate(NamedTuple):
    """gpt-oss's g * sigmoid(alpha * g) * (u + offset), with g at most `limit` and u within it."""

    limit: float = 7.0
    alpha: float = 1.702
    offset: float = 1.0


def layer_result(weight: PackedWeight, dtype: DTypeLike | None, out: Out = None) -> DType:
    """An int32 `out` asks for raw sums, as `dtype` does."""
    if dtype is not None:
        return np.dtype(dtype)
    is_array = hasattr(out, "__dlpack__")
    return I32 if is_array and as_array(out).dtype == I32 else weight._dtype


def layer_input(x: Operand, weight: PackedWeight, result: DType) -> Array:
    array = as_array(x)
    if array.dtype is weight._dtype or result == I32:
        return array
    if array.dtype in (BF16, F16) and _core.takes_halves(weight._packed):
        return array
    return widened(x if isinstance(x, list | tuple) else array, weight._dtype)


def layer_bias(bias: Operand | None, weight: PackedWeight) -> Array | None:
    return None if bias is None else widened(bias, weight._dtype)


def linear(
    x: Operand,
    weight: PackedWeight,
    bias: Operand | None = None,
    activation: Activation | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    arithmetic: Arithmetic = "full",
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Array:
    """activation(alpha * x @ weight.T + beta * out + bias), for x [..., inputs].

    A row gets the same bits whatever the other rows, the thread count and the CPU. `arithmetic` "bf16",
    "int16" or "int8" rounds x to suit the weight's storage, which is faster. The result has the weight's
    `dtype`, unless `dtype` asks for bfloat16 or float16.

    `dtype=np.int32` asks for the exact sums of the stored integers, with no scales. That takes an int8 or
    uint8 x, and int8 storage with `group_size=-1`. A sum that int32 cannot hold is an `OverflowError`.
    """
    if not isinstance(weight, PackedWeight):
        raise not_packed("linear", weight)
    if bias is not None:
        bias = widened(bias, weight._dtype)
    dtype = weight._dtype if dtype is None and out is None else layer_result(weight, dtype, out)
    x = layer_input(x, weight, dtype)
    activation_name = str(activation or "none")
    return _core.linear(x, weight._packed, bias, activation_name, alpha, beta, arithmetic, dtype, out)


def multi_linear(
    x: Operand,
    weights: Sequence[PackedWeight],
    biases: Sequence[Operand | None] | None = None,
    *,
    arithmetic: Arithmetic = "full",
    dtype: DTypeLike | None = None,
) -> list[Array]:
    """`linear` of one x by each of several weights, such as q, k and v. It prepares x once."""
    for weight in weights:
        if not isinstance(weight, PackedWeight):
            raise not_packed("multi_linear", weight)
    if biases is None:
        biases = [None] * len(weights)
    if len(biases) != len(weights):
        raise ValueError(f"multi_linear: there are {len(weights)} weights but {len(biases)} biases")
    if not weights:
        return []
    first = weights[0]
    dtype = layer_result(first, dtype)
    x = layer_input(x, first, dtype)
    packed_weights = [weight._packed for weight in weights]
    wide_biases = [layer_bias(bias, first) for bias in biases]
    return _core.multi_linear(x, packed_weights, wide_biases, arithmetic, dtype)


def gated_linear(
    x: Operand,
    gate: PackedWeight,
    up: PackedWeight,
    activation: Activation | None = "silu",
    *,
    gate_bias: Operand | None = None,
    up_bias: Operand | None = None,
    clamp: ClampedGate | None = None,
    arithmetic: Arithmetic = "full",
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Array:
    """activation(x @ gate.T + gate_bias) * (x @ up.T + up_bias), with the bits of two `linear` calls.

    `clamp` takes the place of "silu".
    """
    for weight in (gate, up):
        if not isinstance(weight, PackedWeight):
            raise not_packed("gated_linear", weight)
    x = layer_input(x, gate, gate._dtype)
    activation_name = str(activation or "none")
    gate_bias, up_bias = layer_bias(gate_bias, gate), layer_bias(up_bias, up)
    dtype = layer_result(gate, dtype)
    return _core.gated_linear(
        x, gate._packed, up._packed, activation_name, gate_bias, up_bias, clamp, arithmetic, dtype, out
    )


def linear_transposed(
    dy: Operand, weight: PackedWeight, *, alpha: float = 1.0, beta: float = 0.0, out: Out = None
) -> Array:
    """alpha * dy @ weight + beta * out, for dy [..., outputs]: the backward pass on the same packed copy."""
    if not isinstance(weight, PackedWeight):
        raise not_packed("linear_transposed", weight)
    return _core.linear_transposed(widened(dy, weight._dtype), weight._packed, alpha, beta, out)
