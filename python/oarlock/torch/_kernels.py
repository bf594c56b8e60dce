"""The shapes and layouts of a convolution's tensors."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from oarlock._weights import Kernel

# A layout has so many numbers, and then those of its kernel if it has one.
MATRIX_NUMBERS = 7


def kernel_in(layout: Sequence[int]) -> Kernel | None:
    return Kernel.of(layout[MATRIX_NUMBERS:])


def weight_shape(kernel: Kernel | None, outputs: int, inputs: int) -> tuple[int, ...]:
    """Of the weight whose matrix has this shape."""
    if not kernel:
        return outputs, inputs
    channels = inputs // prod(kernel.shape)
    if kernel.transposed:
        return channels * kernel.groups, outputs // kernel.groups, *kernel.shape
    return outputs, channels, *kernel.shape


def has_channels_last(tensor: Tensor) -> bool:
    """As PyTorch's convolutions judge it."""
    could_be = tensor.dim() > 3 and tensor.stride(1) <= tensor.stride(-1)
    return bool(could_be and suggest_memory_format(tensor) != torch.contiguous_format)
