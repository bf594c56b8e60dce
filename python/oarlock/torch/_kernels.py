"""A convolution's weight in PyTorch's shape, and as the matrix that is packed."""

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor

from oarlock._convolution import pack_convolution
from oarlock._weights import Kernel, PackedWeight

# A layout has so many numbers, and then those of its kernel if it has one.
MATRIX_NUMBERS = 7


def kernel_in(layout: Sequence[int]) -> Kernel | None:
    return Kernel.of(layout[MATRIX_NUMBERS:])


def pack_kernel(weight: Tensor, kernel: Kernel, storage: Any) -> PackedWeight:
    return pack_convolution(weight, storage, groups=kernel.groups, transposed=kernel.transposed)


def weight_shape(kernel: Kernel, outputs: int, inputs: int) -> tuple[int, ...]:
    """Of the weight whose matrix has this shape."""
    channels = inputs // prod(kernel.shape)
    if kernel.transposed:
        return channels * kernel.groups, outputs // kernel.groups, *kernel.shape
    return outputs, channels, *kernel.shape


def as_matrix(kernel: Kernel, weight: Tensor) -> Tensor:
    if kernel.transposed:
        mirrored = weight.flip(*range(2, weight.dim()))
        weight = mirrored.unflatten(0, (kernel.groups, -1)).transpose(1, 2).flatten(0, 1)
    return weight.movedim(1, -1).flatten(1)


def as_weight(kernel: Kernel, matrix: Tensor) -> Tensor:
    weight = matrix.unflatten(1, (*kernel.shape, -1)).movedim(-1, 1)
    if not kernel.transposed:
        return weight
    return (
        weight.unflatten(0, (kernel.groups, -1)).transpose(1, 2).flatten(0, 1).flip(*range(2, weight.dim()))
    )
