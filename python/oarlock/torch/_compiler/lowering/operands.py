"""Which operands the steps take, and in what form."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from oarlock.torch._compiler.program import new_window
from oarlock.torch._compiler.recorder import geometry_of
from oarlock.torch._operators import HALVES

aten, ours = torch.ops.aten, torch.ops.oarlock
MOST_AXES = 8


def are_floats(*tensors: Any) -> bool:
    """Whether each that is given is f32, or a half that can be computed as that."""
    return all(
        each is None
        or (isinstance(each, Tensor) and each.dtype in (torch.float32, *HALVES) and each.dim() <= MOST_AXES)
        for each in tensors
    )


def contiguous(x: Tensor) -> Tensor:
    """PyTorch's own would ask whether a size is 1, and the graph would then hold for that answer alone."""
    shape, strides = geometry_of(x)
    dense = new_window(shape)
    is_dense = dense.is_laid_out_as(replace(dense, strides=strides))
    return x if is_dense else x.clone(memory_format=torch.contiguous_format)


def is_fixed(*numbers: Any) -> bool:
    """Whether they are the same on every call."""
    return all(isinstance(each, int | float) or each.node.expr.is_number for each in numbers)
