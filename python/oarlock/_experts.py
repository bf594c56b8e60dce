"""Mixtures of experts."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oarlock import _arrays, _core
from oarlock._arrays import Array, Operand, Out
from oarlock._layers import Activation, Arithmetic, ClampedGate, layer_bias, layer_input
from oarlock._weights import PackedWeight, not_packed

UpLayout: TypeAlias = Literal["separate", "second_half", "interleaved"]


def _stack(operation: str, name: str, weights: Sequence[PackedWeight]) -> list[_core.Weight]:
    if isinstance(weights, PackedWeight):
        raise TypeError(f"{operation}: {name} is one weight but must be a list, with one for each expert")
    for weight in weights:
        if not isinstance(weight, PackedWeight):
            raise not_packed(operation, weight)
    if len(weights) == 0:
        raise ValueError(f"{operation}: {name} has no experts")
    return [weight._packed for weight in weights]


def indexed_linear(
    x: Operand,
    weights: Sequence[PackedWeight],
    indices: Operand,
    bias: Operand | None = None,
    activation: Activation | None = None,
    *,
    arithmetic: Arithmetic = "full",
    ignore_index: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Array:
    """`linear` with the weight that each of `indices` [..., choices] names. Gives [..., choices, outputs].

    x is [..., inputs], or [..., choices, inputs] to give each choice a row of its own. `bias` is
    [experts, outputs]. `ignore_index` chooses no expert and gives zeros; any other index that is out of range
    is an `IndexError`, and nothing is written.
    """
    stack, first = _stack("indexed_linear", "weights", weights), weights[0]
    return _core.indexed_linear(
        layer_input(x, first, first._dtype),
        stack,
        _arrays.indices("indices", indices),
        layer_bias(bias, first),
        str(activation or "none"),
        arithmetic,
        ignore_index,
        first._dtype if dtype is None else np.dtype(dtype),
        out,
    )


def gated_experts(
    x: Operand,
    gate: Sequence[PackedWeight],
    up: Sequence[PackedWeight] | None,
    down: Sequence[PackedWeight],
    indices: Operand,
    scores: Operand,
    activation: Activation | None = "silu",
    *,
    gate_bias: Operand | None = None,
    up_bias: Operand | None = None,
    down_bias: Operand | None = None,
    clamp: ClampedGate | None = None,
    up_layout: UpLayout = "separate",
    arithmetic: Arithmetic = "full",
    ignore_index: int | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Array:
    """The sum over a token's choices of score * down(gated_linear(x)), for x [..., inputs].

    `indices` and the router's `scores` are [..., choices], and each bias is [experts, its weight's outputs].
    Where a checkpoint joins gate and up in one weight, `up` is None, and `up_layout` says which outputs are
    its own. A token gets the same bits in any batch. Indices are as for `indexed_linear`.
    """
    if up is None and up_layout == "separate":
        raise ValueError("gated_experts: with no up, up_layout must be 'second_half' or 'interleaved'")
    gates, first = _stack("gated_experts", "gate", gate), gate[0]
    return _core.gated_experts(
        layer_input(x, first, first._dtype),
        gates,
        [] if up is None else _stack("gated_experts", "up", up),
        _stack("gated_experts", "down", down),
        _arrays.indices("indices", indices),
        layer_input(scores, first, first._dtype),
        str(activation or "none"),
        layer_bias(gate_bias, first),
        layer_bias(up_bias, first),
        layer_bias(down_bias, first),
        clamp,
        up_layout,
        arithmetic,
        ignore_index,
        first._dtype if dtype is None else np.dtype(dtype),
        out,
    )
