"""A program as a function: one call for each stretch of steps, with PyTorch's operators between them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import getitem
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_map
from torch.utils._sympy.printers import PythonPrinter

from oarlock import _core
from oarlock.torch._compiler.arena import slots_for
from oarlock.torch._compiler.program import Argument, Buffer, Call, Program, Size, Step, Window, buffers_in
from oarlock.torch._compiler.recording import bytes_of

CPU = torch.device("cpu")
TYPE_NAMES = {
    **{torch.float32: "f32", torch.float64: "f64", torch.bfloat16: "bf16", torch.float16: "f16"},
    **{torch.int64: "i64", torch.int32: "i32", torch.uint8: "u8", torch.bool: "bool"},
}


def _view_of(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


def _conformed(
    tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    """Steps go by what a fake tensor foretold of an operator's result. Its strides are not always right."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise RuntimeError(
            f"an operator gave {tensor.dtype} {tuple(tensor.shape)}, but was traced as giving {dtype} {shape}"
        )
    actual = tensor.stride()
    if actual == strides or all(
        size <= 1 or a == b for size, a, b in zip(shape, actual, strides, strict=True)
    ):
        return tensor
    return torch.empty_strided(shape, strides, dtype=dtype, device=CPU).copy_(tensor)


def _in_stretches(operations: Sequence[Step | Call]) -> list[list[Step] | Call]:
    """A call that needs nothing from the steps before it goes ahead of them, which keeps stretches long."""
    parts: list[list[Step] | Call] = []
    steps: list[Step] = []
    written: set[Buffer] = set()
    for each in operations:
        if isinstance(each, Step):
            steps.append(each)
            written.update(each.writes())
            continue
        if steps and (each.changed or written.intersection(each.reads())):
            parts.append(steps)
            steps, written = [], set()
        parts.append(each)
    return [*parts, steps] if steps else parts


class _Emitter:
    def __init__(self, program: Program) -> None:
        self.graph, self.holder = fx.Graph(), torch.nn.Module()
        self.arguments = [self.graph.placeholder(f"argument_{i}") for i in range(program.arguments)]
        self.symbols = list(program.symbols)
        values = tuple(self.arguments[each.position] for each in program.symbols.values())
        self.evaluation = self.graph.call_method("__call__", (self.graph.get_attr("evaluate"), *values))
        self.sizes: dict[Size, fx.Node] = {}
        self.tensors: dict[Buffer, Any] = {}
        self.used = {*buffers_in(program.outputs), *(b for each in program.operations for b in each.reads())}
        self.used.update(b for each in program.operations if isinstance(each, Step) for b in each.writes())
        self.threads = self.graph.call_function(torch.get_num_threads)

    def kept(self, value: Any) -> fx.Node:
        name = f"kept_{len(vars(self.holder))}"
        vars(self.holder)[name] = value
        return self.graph.get_attr(name)

    def size(self, size: Size) -> Any:
        if size.is_Integer:
            return int(size)
        if size not in self.sizes:
            self.sizes[size] = self.graph.call_function(getitem, (self.evaluation, len(self.sizes)))
        return self.sizes[size]

    def tensor(self, buffer: Buffer) -> Any:
        if buffer not in self.tensors:
            if isinstance(buffer.given, Argument):
                self.tensors[buffer] = self.arguments[buffer.given.position]
            elif buffer.given is not None:
                self.tensors[buffer] = self.kept(buffer.given)
            else:
                layout = self.value((buffer.shape, buffer.strides))
                self.tensors[buffer] = self.graph.call_function(
                    torch.empty_strided, layout, {"dtype": buffer.dtype, "device": CPU}
                )
        return self.tensors[buffer]

    def value(self, structure: Any) -> Any:
        def value_of(each: Any) -> Any:
            if isinstance(each, Window):
                whole = self.tensor(each.buffer)
                if each == each.buffer.whole:
                    return whole
                return self.graph.call_function(
                    _view_of, (whole, *self.value((each.shape, each.strides, each.offset)))
                )
            if isinstance(each, Argument):
                return self.arguments[each.position]
            return self.size(each) if isinstance(each, sympy.Basic) else each

        return tree_map(value_of, structure)

    def call(self, call: Call) -> None:
        node = self.graph.call_function(
            call.function, self.value(tuple(call.arguments)), self.value(call.options)
        )
        if call.function is bytes_of:  # Dynamo has checked these.
            self.tensors[call.results.buffer] = node
        else:
            self._take(call.results, node)

    def _take(self, results: Any, node: fx.Node) -> None:
        if isinstance(results, Window):
            if results.buffer not in self.used:
                return
            expected = self.value((results.shape, results.strides, results.buffer.dtype))
            self.tensors[results.buffer] = self.graph.call_function(_conformed, (node, *expected))
        elif results is not None:
            for position, each in enumerate(results):
                self._take(each, self.graph.call_function(getitem, (node, position)))

    def stretch(self, steps: list[Step], private: set[Buffer]) -> None:
        slots = slots_for(steps, private)
        outside = list(
            dict.fromkeys(b for step in steps for b in (*step.reads(), *step.writes()) if b not in private)
        )
        memories = {buffer: i for i, buffer in enumerate(outside)} | {
            b: len(outside) + slot for b, slot in slots.items()
        }
        varying: dict[Size, int] = {}

        def number(size: Size) -> int:
            return int(size) if size.is_number else ~varying.setdefault(size, len(varying))

        def specify(window: Window | None) -> Any:
            if window is None:
                return None
            shape, strides = (list(map(number, each)) for each in (window.shape, window.strides))
            return (
                memories[window.buffer],
                TYPE_NAMES[window.buffer.dtype],
                shape,
                strides,
                number(window.offset),
            )

        tenants = defaultdict(set)
        for buffer, slot in slots.items():
            tenants[slot].add(number(buffer.extent * buffer.dtype.itemsize))
        native = _core.Stretch(
            [(buffer.dtype.itemsize, number(buffer.extent * buffer.dtype.itemsize)) for buffer in outside],
            [list(tenants[slot]) for slot in range(len(tenants))],
            [
                (step.kind, step.settings, [specify(each) for each in (*step.inputs, *step.outputs)])
                for step in steps
            ],
        )
        operands = self.threads, self.value(tuple(varying)), tuple(map(self.tensor, outside))
        self.graph.call_method("run", (self.kept(native), *operands))

    def finish(self, outputs: Any) -> Callable[..., Any]:
        self.graph.output(self.value(outputs))
        printer, modules = PythonPrinter(), [{"math": math, "torch": torch}]
        evaluate = sympy.lambdify(
            self.symbols, list(self.sizes), modules, printer, use_imps=False, docstring_limit=0
        )
        vars(self.holder)["evaluate"] = lru_cache(evaluate)
        forward: Callable[..., Any] = fx.GraphModule(self.holder, self.graph).forward
        return forward


def emit(program: Program) -> Callable[..., Any]:
    parts, shared = _in_stretches(program.operations), program.shared_buffers()
    touched = {
        id(part): {b for step in part for b in (*step.reads(), *step.writes())}
        for part in parts
        if isinstance(part, list)
    }
    stretches_of = Counter(buffer for buffers in touched.values() for buffer in buffers)
    emitter = _Emitter(program)
    for part in parts:
        if isinstance(part, Call):
            emitter.call(part)
        else:
            emitter.stretch(part, {each for each in touched[id(part)] - shared if stretches_of[each] == 1})
    return emitter.finish(program.outputs)
