"""A graph as operations on memory, in order. A view is no operation here, only another window on a buffer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

# An expression in the sizes of the graph's inputs.
Size = Any


class UnplannableError(Exception):
    """The graph must run as Dynamo made it. The message completes "since ..."."""


@dataclass(frozen=True)
class Argument:
    """One of the graph's inputs, as it is given."""

    position: int


@dataclass(eq=False)
class Buffer:
    """The memory of one tensor."""

    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    # Where it comes from, unless an operation makes it.
    given: Argument | Tensor | None = None
    # The model asked for this type with a cast.
    must_round: bool = False

    @property
    def whole(self) -> "Window":
        return Window(self, self.shape, self.strides, sympy.S.Zero)

    @property
    def extent(self) -> Size:
        """The elements from its first to its last."""
        if self.whole.is_dense():
            return sympy.sympify(prod(self.shape))
        return sympy.Max(
            0, 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        )


@dataclass(frozen=True)
class Window:
    buffer: Buffer
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size

    @property
    def axes(self) -> list[tuple[Size, Size]]:
        """The size and stride of each that is longer than 1."""
        return [(size, step) for size, step in zip(self.shape, self.strides, strict=True) if size != 1]

    def is_dense(self) -> bool:
        """Whether its elements lie side by side, in any order of the axes."""
        left, reach = self.axes, sympy.S.One
        while inner := next((axis for axis in left if axis[1] == reach), None):
            left.remove(inner)
            reach *= inner[0]
        return not left

    def fills_buffer(self) -> bool:
        return bool(self.offset == 0 and self.is_dense() and prod(self.shape) == self.buffer.extent)

    def is_laid_out_as(self, other: "Window") -> bool:
        return self.shape == other.shape and self.axes == other.axes

    def on(self, buffer: Buffer, offset: Size = sympy.S.Zero) -> "Window":
        return Window(buffer, self.shape, self.strides, self.offset + offset)


def new_window(shape: Sequence[Size], dtype: torch.dtype = torch.float32) -> Window:
    strides = (sympy.sympify(prod(shape[axis + 1 :])) for axis in range(len(shape)))
    return Buffer(dtype, tuple(shape), tuple(strides)).whole


@dataclass(eq=False)
class Step:
    """One call of the library. python/extension/torch/actions.cpp lists each kind's operands and settings."""

    kind: str
    inputs: list[Any]
    outputs: list[Any]
    settings: dict[str, Any] = field(default_factory=dict)

    def reads(self) -> list[Buffer]:
        return [each.buffer for each in self.inputs if each]

    def writes(self) -> list[Buffer]:
        return [each.buffer for each in self.outputs if each]


@dataclass(eq=False)
class Call:
    """One that stays with PyTorch. Its arguments have windows in place of tensors, and sizes for SymInts."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    # The new tensors among what it returns, in that structure.
    results: Any = None
    changed: list[Buffer] = field(default_factory=list)
    # It runs in its turn, whether or not its results are used.
    has_effects: bool = False

    def reads(self) -> list[Buffer]:
        return list(buffers_in((self.arguments, self.options)))

    def writes(self) -> list[Buffer]:
        return [*buffers_in(self.results), *self.changed]


def buffers_in(structure: Any) -> Iterator[Buffer]:
    return (each.buffer for each in tree_leaves(structure) if isinstance(each, Window))


@dataclass
class Program:
    arguments: int
    # How each symbol is found from the arguments.
    symbols: dict[sympy.Symbol, Argument] = field(default_factory=dict)
    operations: list[Step | Call] = field(default_factory=list)
    outputs: Any = ()

    def shared_buffers(self) -> set[Buffer]:
        """Those that PyTorch or the caller sees. All others are ours to lay out."""
        shared = set(buffers_in(self.outputs))
        for each in self.operations:
            touched = *each.reads(), *each.writes()
            shared.update(buffer for buffer in touched if isinstance(each, Call) or buffer.given is not None)
        return shared

    def drop_the_unused(self) -> None:
        wanted, kept = set(buffers_in(self.outputs)), []
        for each in reversed(self.operations):
            writes = each.writes()
            has_effects = isinstance(each, Call) and (
                each.has_effects or any(b.given is not None for b in writes)
            )
            if has_effects or wanted.intersection(writes):
                wanted.update(each.reads())
                kept.append(each)
        self.operations = kept[::-1]
