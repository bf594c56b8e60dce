"""Turns each operator that PyTorch dispatches on fake tensors into steps, a call, or only another window."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils._sympy.functions import Max

from oarlock.torch._compiler.memos import is_resampling
from oarlock.torch._compiler.program import (
    Argument,
    Buffer,
    Call,
    Program,
    Size,
    Step,
    UnplannableError,
    Window,
)
from oarlock.torch._tensors import PackedTensor, written_by

aten = torch.ops.aten
RESHAPES = (aten.squeeze_, aten.unsqueeze_, aten.t_, aten.transpose_, aten.detach_)
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# For an operator: a function of the recorder and its arguments, which may return NotImplemented.
LOWERINGS: dict[Any, Callable[..., Any]] = {}


def lowers(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(lowering: Callable[..., Any]) -> Callable[..., Any]:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register


def memory_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def size_of(number: Any) -> Size:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.Integer(number)


def is_at_least_one(size: Size) -> bool:
    return isinstance(size, Max) and size.args[0] == 1 and len(size.args) == 2


def _stride_of(number: Any) -> Size:
    """PyTorch's count an empty axis as 1, which hides that two layouts are the same. None is used then."""
    return size_of(number).replace(is_at_least_one, lambda part: part.args[1])


def geometry_of(tensor: Tensor) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
    return tuple(map(size_of, tensor.shape)), tuple(map(_stride_of, tensor.stride()))


def is_ordinary(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and tensor.device.type == "cpu" and not free_unbacked_symbols(tensor)


def _twin_of(function: Any) -> Any:
    """The operator that returns what this one writes in place."""
    name = function._schema.name.removeprefix("aten::")
    packet = getattr(aten, name[:-1], None) if name.endswith("_") and name != "copy_" else None
    return getattr(packet, function._overloadname or "default", None)


class Recorder(TorchDispatchMode):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        # That of the latest packed layer. Attention that has none of its own follows it.
        self.arithmetic = "full"
        # The memories that were written in place, since the caller last cleared it.
        self.changed: set[int] = set()
        # Those of the dense copies of packed weights.
        self.weights: set[int] = set()
        # Random numbers fill a tensor in the order of its memory.
        self.has_drawn = False
        # Each tensor is kept, so that no other takes the address of its memory.
        self._buffers: dict[int, tuple[Buffer, Tensor]] = {}
        self._constants: dict[str, Tensor] = {}
        self._is_paused = False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused or function.namespace == "prim":
            return function(*args, **kwargs)
        with self:
            if PackedTensor in types:
                return PackedTensor.__torch_dispatch__(function, types, args, kwargs)
            args, kwargs = tree_map_only(Tensor, self._as_fake, (args, kwargs))
            for way in self._lower, self._lower_in_place:
                if (result := way(function, args, kwargs)) is not NotImplemented:
                    return result
            # PyTorch's own kernels for these are far faster than their parts.
            if (
                not is_resampling(function)
                and (result := function.decompose(*args, **kwargs)) is not NotImplemented
            ):
                return result
            return self._leave(function, args, kwargs)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def window(self, tensor: Tensor) -> Window:
        return Window(
            self._buffers[memory_of(tensor)][0], *geometry_of(tensor), _stride_of(tensor.storage_offset())
        )

    def describe(self, structure: Any) -> Any:
        """With windows in place of tensors, and expressions in place of symbolic numbers."""
        return tree_map(
            lambda each: self.window(each)
            if isinstance(each, Tensor)
            else size_of(each)
            if isinstance(each, SYMBOLIC)
            else each,
            structure,
        )

    def new(
        self, shape: Any, dtype: torch.dtype, strides: Any = None, given: Argument | Tensor | None = None
    ) -> Tensor:
        """A tensor in a buffer of its own."""
        with self.paused():
            if strides is None:
                tensor = torch.empty(shape, dtype=dtype, device="cpu")
            else:
                tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        self._buffers[memory_of(tensor)] = Buffer(dtype, *geometry_of(tensor), given), tensor
        return tensor

    def new_like(self, tensor: Tensor, given: Argument | Tensor | None = None) -> Tensor:
        return self.new(tensor.shape, tensor.dtype, tensor.stride(), given)

    def new_result(self, function: Any, *args: Any, **kwargs: Any) -> Tensor:
        """One that is laid out as that operator's result."""
        with self.paused():
            return self.new_like(function(*args, **kwargs))

    def constant(self, value: float) -> Tensor:
        if (key := repr(float(value))) not in self._constants:
            with self.paused(), unset_fake_temporarily():
                real = torch.tensor(float(value), dtype=torch.float64, device="cpu").float()
            self._constants[key] = self.new_like(real, real)
        return self._constants[key]

    def step(self, kind: str, inputs: list[Tensor | None], *outputs: Any, **settings: Any) -> Any:
        """Returns the first output."""
        self.program.operations.append(
            Step(kind, self.describe(inputs), self.describe(list(outputs)), settings)
        )
        return outputs[0]

    def call(self, function: Any, arguments: Any, options: Any, result: Any, **more: Any) -> None:
        self.program.operations.append(Call(function, *self.describe((arguments, options, result)), **more))

    def _as_fake(self, tensor: Tensor) -> Tensor:
        """A real one is a constant of the graph."""
        return tensor if isinstance(tensor, FakeTensor) else self.new_like(tensor, tensor)

    def _lower(self, function: Any, args: Any, kwargs: Any) -> Any:
        return LOWERINGS[function](self, *args, **kwargs) if function in LOWERINGS else NotImplemented

    def _lower_in_place(self, function: Any, args: Any, kwargs: Any) -> Any:
        """The result gets a buffer of its own if it can, which all views of the old one then mean."""
        twin = _twin_of(function)
        if twin not in LOWERINGS or torch.Tag.inplace_view in function.tags:
            return NotImplemented
        target, result = args[0], self._lower(twin, args, kwargs)
        if result is NotImplemented or result is target:
            return result
        old, new = self.window(target), self.window(result)
        is_replaced = old.buffer.given is None and old.fills_buffer() and new.fills_buffer()
        if not (is_replaced and new.is_laid_out_as(old) and result.dtype == target.dtype):
            return target.copy_(result)
        self._buffers[memory_of(target)] = new.buffer, self._buffers[memory_of(target)][1]
        self.changed.add(memory_of(target))
        return target

    def _leave(self, function: Any, args: Any, kwargs: Any) -> Any:
        written = list(written_by(function, args, kwargs))
        is_reshaping = torch.Tag.inplace_view in function.tags
        if is_reshaping and (
            self.window(args[0]).buffer.given is not None or function.overloadpacket not in RESHAPES
        ):
            raise UnplannableError(f"it has {function}")
        with self.paused():
            result = function(*args, **kwargs)
        tensors = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        if not all(map(is_ordinary, tensors)) or torch.Tag.data_dependent_output in function.tags:
            raise UnplannableError(f"{function} gives what is not a dense CPU tensor of a known size")
        if result is not None and not tensors and not isinstance(result, list | tuple):
            return result  # A size, or a like fact.
        if is_reshaping or (function.is_view and all(_is_plain_view(each, args[0]) for each in tensors)):
            return result
        if any(each.is_conj() or each.is_neg() for each in tensors):
            raise UnplannableError(f"{function} gives a lazy tensor")
        self.changed.update(map(memory_of, written))
        self.has_drawn |= (is_random := torch.Tag.nondeterministic_seeded in function.tags)
        old = {memory_of(each): each for each in written}
        result = tree_map_only(
            Tensor,
            lambda each: old[memory_of(each)] if memory_of(each) in old else self.new_like(each),
            result,
        )
        self.call(
            function,
            args,
            kwargs,
            tree_map(
                lambda each: each if isinstance(each, Tensor) and memory_of(each) not in old else None, result
            ),
            changed=[self.window(each).buffer for each in written],
            has_effects=not (tensors or written)
            or is_random
            or function.namespace not in ("aten", "oarlock"),
        )
        return result


def _is_plain_view(view: Tensor, base: Tensor) -> bool:
    return (
        view.dtype == base.dtype
        and memory_of(view) == memory_of(base)
        and not (view.is_conj() or view.is_neg())
    )
