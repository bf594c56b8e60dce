"""Batches with no padding: sequence s is rows offsets[s] to offsets[s + 1] of the first axis."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from oarlock import _core
from oarlock._arrays import Array, Operand, Out, indices, widened
from oarlock._layers import Activation, Arithmetic, layer_input, layer_result
from oarlock._products import product_operands
from oarlock._weights import PackedWeight, not_packed


def ragged_matmul(
    x: Operand, offsets: Operand, matrices: Operand, *, alpha: complex = 1, beta: complex = 0, out: Out = None
) -> Array:
    """Multiplies each sequence of x [rows, k] by its own of `matrices` [sequences, k, n]."""
    x, matrices, dtype = product_operands(x, matrices, out)
    return _core.ragged_matmul(x, indices("offsets", offsets), matrices, dtype, alpha, beta, out)


def ragged_linear(
    x: Operand,
    offsets: Operand,
    weights: Sequence[PackedWeight],
    bias: Operand | None = None,
    activation: Activation | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    arithmetic: Arithmetic = "full",
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Array:
    """`linear` with a weight for each sequence, as in a mixture of experts.

    The weights have one shape and may repeat. The bias is [outputs] or [sequences, outputs].
    """
    if not weights:
        raise ValueError("ragged_linear: there must be a weight, to give the result its shape")
    for weight in weights:
        if not isinstance(weight, PackedWeight):
            raise not_packed("ragged_linear", weight)
    if bias is not None:
        bias = widened(bias, weights[0].dtype)
    packed = [weight._packed for weight in weights]
    dtype = layer_result(weights[0], dtype, out)
    x, offsets = layer_input(x, weights[0], dtype), indices("offsets", offsets)
    activation_name = str(activation or "none")
    return _core.ragged_linear(x, offsets, packed, bias, activation_name, alpha, beta, arithmetic, dtype, out)


def ragged_scores(
    queries: Operand,
    query_offsets: Operand,
    keys: Operand,
    key_offsets: Operand,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    out: Out = None,
) -> Array:
    """Multiplies each sequence of `queries` by the transpose of its partner in `keys`.

    Both are [rows, width] or [rows, heads, width]. The result is a vector that holds, sequence after
    sequence, a block [heads, queries in the sequence, keys in the sequence].
    """
    queries, keys, dtype = product_operands(queries, keys, out)
    query_offsets, key_offsets = indices("offsets", query_offsets), indices("offsets", key_offsets)
    return _core.ragged_scores(queries, query_offsets, keys, key_offsets, dtype, alpha, beta, out)


def ragged_combine(
    scores: Operand,
    query_offsets: Operand,
    values: Operand,
    key_offsets: Operand,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    out: Out = None,
) -> Array:
    """The second product of attention: each block of `scores` times its sequence of `values`."""
    scores, values, dtype = product_operands(scores, values, out)
    query_offsets, key_offsets = indices("offsets", query_offsets), indices("offsets", key_offsets)
    return _core.ragged_combine(scores, query_offsets, values, key_offsets, dtype, alpha, beta, out)
