"""Finds where our layouts share memory otherwise than PyTorch's would, in a way that could be seen."""

from collections import defaultdict
from typing import Any

from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves

from oarlock.torch._compiler.program import UnplannableError
from oarlock.torch._compiler.recorder import memory_of


class LayoutShowsError(UnplannableError):
    """The graph depends on how PyTorch itself would lay out its tensors."""


def tensors_in(structure: Any) -> list[Tensor]:
    return [each for each in tree_leaves(structure) if isinstance(each, Tensor)]


class Sharing:
    """Whether `reshape` or `contiguous` copies depends on the layout. A write to either side would tell."""

    def __init__(self) -> None:
        # For each pair of our memory and PyTorch's: the first and the last node that has it.
        self._spans: dict[tuple[int, int], list[int]] = {}
        self._writes: list[tuple[int, int, int]] = []

    def see(self, time: int, value: Any, example: Any, written: Any = ()) -> None:
        for ours, theirs in zip(tensors_in(value), tensors_in(example), strict=False):
            if type(ours) is FakeTensor:
                pair = memory_of(ours), memory_of(theirs)
                self._spans.setdefault(pair, [time, time])[1] = time
                if pair[0] in written:
                    self._writes.append((time, *pair))

    def check(self) -> None:
        related = defaultdict(list)
        for pair in self._spans:
            for memory in pair:
                related[memory].append(pair)
        for time, ours, theirs in self._writes:
            for other in {*related[ours], *related[theirs]} - {(ours, theirs)}:
                if self._spans[other][0] <= time < self._spans[other][1]:
                    raise LayoutShowsError("it writes to a tensor that shares memory in a way of its own")
