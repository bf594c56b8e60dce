"""Proofs that a module's own `forward` is a function that Oarlock has: by its code, and then on probes."""

import dis
import re
from collections.abc import Set
from typing import Any

import torch
from torch import Tensor, nn


def is_plain_code(function: Any, names: Set[str]) -> bool:
    """One that uses no other names, and neither compares nor stores, cannot depend on a mode or a shape."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_argcount != 2 or code.co_freevars or not names >= set(code.co_names):
        return False
    forbidden = re.compile("COMPARE|MAKE_FUNCTION|STORE_(?!FAST)|DELETE_(?!FAST)")
    return not any(forbidden.match(instruction.opname) for instruction in dis.get_instructions(code))


def probe(*shape: int) -> Tensor:
    """Values that tell apart functions which agree near 0 or far from it."""
    return torch.linspace(-3, 3.5, torch.Size(shape).numel(), device="cpu").sinh().reshape(shape).float() * 2


def agrees(kind: type, state: dict[str, Any], x: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether a module of this class and state gives that, and leaves x alone. No hook sees it."""
    bare: nn.Module = object.__new__(kind)
    bare.__dict__ = state
    try:
        y = kind.forward(bare, given := x.clone())  # type: ignore[attr-defined]
    except (RuntimeError, IndexError, TypeError):  # It wants other axes.
        return False
    is_alike = (y.dtype, y.shape) == (x.dtype, expected.shape) and torch.equal(given, x)
    return is_alike and bool(torch.allclose(y.float(), expected, rtol=tolerance))
