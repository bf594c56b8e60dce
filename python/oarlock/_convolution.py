"""Convolution and pooling of images [batch, channels, ...]."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oarlock import _core
from oarlock._arrays import BF16, F16, F32, Array, Operand, Out, widened
from oarlock._core import as_array
from oarlock._layers import Activation, layer_bias
from oarlock._weights import PackedWeight, packable

# One number for all the axes, or one for each.
Sizes: TypeAlias = int | Sequence[int]
# An axis may also have a pair: before and after.
Padding: TypeAlias = int | Sequence[int | Sequence[int]]
KernelStorage: TypeAlias = Literal["f32", "bf16", "f16", "int16", "int8", "exact"]
KernelArithmetic: TypeAlias = Literal["full", "int16", "int8"]


class Steps(NamedTuple):
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[int]
    end_padding: Sequence[int]
    output_padding: Sequence[int]


def sizes_of(given: Sizes) -> list[int]:
    sizes = [index(each) for each in given] if isinstance(given, Iterable) else [index(given)]
    if not sizes or max(map(abs, sizes)) >> 62:
        raise ValueError(f"{given!r} is no size for the axes of an image")
    return sizes


def steps_of(stride: Sizes | None, dilation: Sizes, padding: Padding, output_padding: Sizes = 0) -> Steps:
    if isinstance(padding, str):
        raise TypeError(f"padding is {padding!r} but must be numbers, as in [(0, 1), (0, 1)]")
    sides = [sizes_of(each) for each in (padding if isinstance(padding, Iterable) else [padding])]
    if any(len(each) > 2 for each in sides):
        raise ValueError(f"padding is {padding!r}, but each axis takes a number, or a pair: before and after")
    before, after = ([each[side] for each in sides] for side in (0, -1))
    return Steps(
        [] if stride is None else sizes_of(stride),
        sizes_of(dilation),
        before,
        after,
        sizes_of(output_padding),
    )


def _image(x: Operand) -> Array:
    array = as_array(x)
    return array if array.dtype in (BF16, F16) else widened(x if isinstance(x, list | tuple) else array, F32)


def pack_convolution(
    weight: Operand, storage: KernelStorage | None = None, *, groups: int = 1, transposed: bool = False
) -> PackedWeight:
    """Packs `weight` as PyTorch stores it, with one to three axes after those of the channels.

    It is [outputs, inputs / groups, ...], or for `convolution_transposed` [inputs, outputs / groups, ...].
    `storage` defaults to the weight's own type. int8 has one scale for each output channel.
    """
    name = "as_given" if storage is None else str(storage)
    if isinstance(weight, list | tuple):
        weight = widened(weight, F32)
    return PackedWeight(
        _core.pack_convolution(packable(weight), name, index(groups), bool(transposed)), storage == "exact"
    )


def _convolve(
    is_transposed: bool,
    x: Operand,
    weight: PackedWeight,
    scale: Operand | None,
    bias: Operand | None,
    activation: Activation | None,
    residual: Operand | None,
    steps: Steps,
    arithmetic: str,
    dtype: DTypeLike | None,
    out: Out,
) -> Array:
    if not isinstance(weight, PackedWeight):
        raise TypeError(f"the weight is {type(weight).__name__} but must come from oarlock.pack_convolution")
    return _core.convolution(
        is_transposed,
        _image(x),
        weight._packed,
        layer_bias(scale, weight),
        layer_bias(bias, weight),
        str(activation or "none"),
        None if residual is None else _image(residual),
        steps,
        arithmetic,
        F32 if dtype is None else np.dtype(dtype),
        out,
    )


def convolution(
    x: Operand,
    weight: PackedWeight,
    bias: Operand | None = None,
    activation: Activation | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    scale: Operand | None = None,
    residual: Operand | None = None,
    arithmetic: KernelArithmetic = "full",
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Array:
    """activation(scale * (x convolved with weight) + residual + bias), for x [batch, channels, ...].

    It is fastest when channels are last in memory, and the result then has them so too. An axis's `padding`
    may be a pair, as in `[(0, 1), (0, 1)]`. A pixel gets the same bits in any batch, on any threads and CPU.
    The result is float32, unless `dtype` asks for bfloat16 or float16.
    """
    steps = steps_of(stride, dilation, padding)
    return _convolve(False, x, weight, scale, bias, activation, residual, steps, arithmetic, dtype, out)


def convolution_transposed(
    x: Operand,
    weight: PackedWeight,
    bias: Operand | None = None,
    activation: Activation | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    scale: Operand | None = None,
    residual: Operand | None = None,
    arithmetic: KernelArithmetic = "full",
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Array:
    """Adds each pixel of x, times the kernel, to a patch of the result. The weight is packed `transposed`.

    `padding` is cut from the result, and `output_padding` lengthens it. The rest is as in `convolution`.
    """
    steps = steps_of(stride, dilation, padding, output_padding)
    return _convolve(True, x, weight, scale, bias, activation, residual, steps, arithmetic, dtype, out)


def max_pool(
    x: Operand,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    out: Out = None,
) -> Array:
    """The largest of each window of x [batch, channels, ...], or NaN. `stride` defaults to `kernel`.

    `ceil_mode` adds a last window that hangs over the end, as in PyTorch.
    """
    return _core.pool(
        True, _image(x), sizes_of(kernel), steps_of(stride, dilation, padding), bool(ceil_mode), True, out
    )


def average_pool(
    x: Operand,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    out: Out = None,
) -> Array:
    """The mean of each window, as for `max_pool`. With `counts_padding`, the padding counts as zeros."""
    steps = steps_of(stride, dilation, padding)
    return _core.pool(False, _image(x), sizes_of(kernel), steps, bool(ceil_mode), bool(counts_padding), out)
