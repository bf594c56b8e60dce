"""How a parameter's values become packed bytes: those of one weight, or a row of them for each of a stack."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from oarlock import _core
from oarlock._convolution import pack_convolution
from oarlock._weights import GROUPED, Kernel, PackedWeight, pack
from oarlock.torch import _operators as operators
from oarlock.torch._kernels import weight_shape

Packed = tuple[Tensor, Sequence[int]]


class Form(NamedTuple):
    """How a layer reads a parameter."""

    kernel: Kernel | None = None
    # Its matrices are [inputs, outputs].
    is_transposed: bool = False
    # For a stack, its matrices. They have an axis of their own, unless they are joined along the outputs.
    parts: int = 0
    is_joined: bool = False

    @property
    def rank(self) -> int:
        return 2 + (len(self.kernel.shape) if self.kernel else bool(self.parts and not self.is_joined))

    def shape(self, outputs: int, inputs: int) -> tuple[int, ...]:
        """Of the parameter whose packed matrices have this shape."""
        if self.is_joined:
            return self.parts * outputs, inputs
        one = (inputs, outputs) if self.is_transposed else weight_shape(self.kernel, outputs, inputs)
        return (self.parts, *one) if self.parts else one

    def split(self, dense: Tensor) -> Sequence[Tensor]:
        """The parameter as views that `pack` or `pack_convolution` takes."""
        if self.is_joined:
            return dense.chunk(self.parts)
        upright = dense.mT if self.is_transposed else dense
        return upright.unbind() if self.parts else [upright]

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        if self.is_joined:
            return torch.cat(parts)
        stored = [part.T if self.is_transposed else part for part in parts]
        return torch.stack(stored) if self.parts else stored[0].contiguous()


def rounding_options(storage: str, group_size: int | None) -> dict[str, Any]:
    return {"group_size": group_size} | ({"scale_type": "f16"} if storage in GROUPED else {})


def pack_like(
    dense: Tensor, form: Form, storage: Any, group_size: int | None = None, moments: Tensor | None = None
) -> Packed:
    """A kernel has no groups to choose, and takes no calibration."""
    if kernel := form.kernel:
        return bytes_of(
            [pack_convolution(dense, storage, groups=kernel.groups, transposed=kernel.transposed)], form
        )
    matrices = form.split(dense)
    weights = [
        pack(each, storage, calibration=moments, **rounding_options(storage, group_size)) for each in matrices
    ]
    if not have_one_layout(weights):  # The values of some need f32, for themselves or for their scales.
        weights = [
            pack(each, "f32" if storage == "exact" else storage, group_size=group_size) for each in matrices
        ]
    return bytes_of(weights, form)


def have_one_layout(weights: Sequence[PackedWeight]) -> bool:
    return len({tuple(operators.shared(each._packed)[1]) for each in weights}) == 1


def bytes_of(weights: Sequence[PackedWeight], form: Form) -> Packed:
    first, layout = operators.shared(weights[0]._packed)
    if not form.parts:
        return first, layout
    with torch.inference_mode(False):
        stack = from_dlpack(_core.torch_new_stack(len(weights), len(first)))
        for row, weight in zip(stack, weights, strict=True):
            row.copy_(operators.shared(weight._packed)[0])
    return stack, layout


def weights_in(packed: Tensor, layout: Sequence[int]) -> list[PackedWeight]:
    """They borrow the bytes."""
    return [PackedWeight(operators.borrowed(row, layout)) for row in rows_of(packed)]


def rows_of(packed: Tensor) -> Sequence[Tensor]:
    return packed.unbind() if packed.dim() == 2 else [packed]
