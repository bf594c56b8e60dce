"""Which operands the steps take."""

from typing import Any

import torch
from torch import Tensor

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


def is_fixed(*numbers: Any) -> bool:
    """Whether they are the same on every call."""
    return all(isinstance(each, int | float) or each.node.expr.is_number for each in numbers)
