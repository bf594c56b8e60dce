"""Runs Dynamo's graph under a recorder, and sees to it that our own layouts never show."""

import re
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map

import oarlock.torch._compiler.lowering  # noqa: F401 It fills the recorder's table.
from oarlock.torch._compiler.program import Argument, Program, UnplannableError, Window
from oarlock.torch._compiler.recorder import (
    SYMBOLIC,
    Recorder,
    geometry_of,
    is_at_least_one,
    is_ordinary,
    memory_of,
    size_of,
)
from oarlock.torch._compiler.sharing import LayoutShowsError, Sharing, tensors_in
from oarlock.torch._source import Source
from oarlock.torch._tensors import PackedTensor


def bytes_of(weight: PackedTensor) -> Tensor:
    source = weight.source
    if source.is_lent:
        source.settle()
    return source.packed


def dense_copy_of(weight: PackedTensor) -> Tensor:
    weight.source.unpackings += 1
    return weight.source.dense()


class _RecordedSource(Source):
    """Stands for that of a packed weight among the graph's inputs."""

    def __init__(self, recorder: Recorder, example: Source, argument: Argument) -> None:
        packed = recorder.new_like(example.packed)
        recorder.call(bytes_of, (argument,), {}, packed)
        with recorder.paused():
            super().__init__(packed, example.layout, example.traits)
        self._recorder, self._argument = recorder, argument

    def dense(self) -> Tensor:
        with torch.inference_mode(False):  # As the weight is, whose views are made of it.
            values = self._recorder.new(self.shape, self.traits.dtype)
        self._recorder.weights.add(memory_of(values))
        self._recorder.call(dense_copy_of, (self._argument,), {}, values)
        return values


def _example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


class _Run(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule, keeps_layouts: bool) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self.keeps_layouts, self.sharing, self.time = keeps_layouts, Sharing(), 0
        self.placeholders = [node for node in graph.graph.nodes if node.op == "placeholder"]
        self.recorder = Recorder(Program(len(self.placeholders)))

    def record(self) -> Program:
        program = self.recorder.program
        with self.recorder:
            inputs = [
                self._stand_in(_example_of(node), Argument(i)) for i, node in enumerate(self.placeholders)
            ]
            outputs = self.run(*inputs, enable_io_processing=False)
        # The caller may write to any of these, and then look at any other.
        examples = [_example_of(node) for node in self.placeholders]
        returned = {memory_of(each) for each in tensors_in(outputs) if type(each) is FakeTensor}
        self.sharing.see(self.time + 1, (inputs, outputs), (examples, self.results), returned)
        self.sharing.see(self.time + 2, (inputs, outputs), (examples, self.results))
        self.sharing.check()
        program.outputs = tree_map(lambda each: self._as_output(each, inputs), outputs)
        program.drop_the_unused()
        return program

    def _stand_in(self, example: Any, argument: Argument) -> Any:
        if isinstance(example, SYMBOLIC):
            for symbol in example.node._expr, example.node.expr:
                if isinstance(symbol, sympy.Symbol):
                    self.recorder.program.symbols.setdefault(symbol, argument)
            return example
        if type(example) is PackedTensor:
            source = _RecordedSource(self.recorder, example.source, argument)
            with self.recorder.paused():
                return PackedTensor(source, example.is_flipped)
        if (
            type(example) is not FakeTensor
            or not is_ordinary(example)
            or example.is_conj()
            or example.is_neg()
        ):
            raise UnplannableError("an input is not a dense CPU tensor")
        return self.recorder.new_like(example, argument)

    def _as_output(self, value: Any, inputs: list[Any]) -> Any:
        for position, each in enumerate(inputs):
            if value is each:
                return Argument(position)
        if type(value) is PackedTensor:
            raise UnplannableError("it returns a view of a packed weight")
        return self.recorder.describe(value)

    def _laid_out_as(self, value: Any, example: Any) -> Any:
        if isinstance(value, list | tuple) and isinstance(example, list | tuple):
            parts = [self._laid_out_as(*pair) for pair in zip(value, example, strict=True)]
            return value if all(a is b for a, b in zip(parts, value, strict=True)) else type(value)(parts)
        if type(value) is not FakeTensor or type(example) is not FakeTensor or value.dim() != example.dim():
            return value
        ours = self.recorder.window(value)
        if ours.is_laid_out_as(Window(ours.buffer, *geometry_of(example), 0)):
            return value
        if Window(ours.buffer, *geometry_of(example), 0).is_dense():
            return self.recorder.new_like(example).copy_(value)
        if self.keeps_layouts:
            return value
        raise LayoutShowsError("it returns a part of a tensor")

    def run_node(self, node: fx.Node) -> Any:
        self.time += 1
        self.recorder.changed.clear()
        if node.op == "output":
            self.results = fx.map_arg(node.args[0], _example_of)
            self.sharing.see(self.time, fx.map_arg(node.args[0], self.env.__getitem__), self.results)
            conformed = {
                each: self._laid_out_as(self.env[each], _example_of(each)) for each in node.all_input_nodes
            }
            return tuple(fx.map_arg(node.args[0], conformed.__getitem__))
        if "as_strided" in str(node.target) and not self.keeps_layouts:
            raise LayoutShowsError("it has as_strided")
        value = super().run_node(node)
        if self.recorder.changed & self.recorder.weights:
            raise UnplannableError("it writes to a packed weight")
        if self.keeps_layouts:
            value = self._laid_out_as(value, _example_of(node))
        elif self.recorder.has_drawn:
            raise LayoutShowsError("it draws random numbers")
        for each in node.all_input_nodes:
            self.sharing.see(self.time, self.env[each], _example_of(each), self.recorder.changed)
        self.sharing.see(self.time, value, _example_of(node))
        return value


def _is_differentiated(example: Tensor) -> bool:
    """A view that was written to refuses to tell, so its base is asked."""
    if not example._is_view():
        return example.grad_fn is not None
    return bool(example.requires_grad and (torch.is_grad_enabled() or example._base.grad_fn))


def _has_a_floor_of_one(example: Any) -> bool:
    """The recorder drops such floors from strides, which is right only for those that PyTorch put there."""
    numbers = example.shape if isinstance(example, Tensor) else [example]
    return any(size_of(each).find(is_at_least_one) for each in numbers if isinstance(each, torch.SymInt))


def _refuse_what_cannot_be_recorded(graph: fx.GraphModule) -> None:
    if torch.is_autocast_enabled("cpu"):
        raise UnplannableError("autocast is on")
    for node in graph.graph.nodes:
        example = _example_of(node)
        if isinstance(node.target, torch._ops.HigherOrderOperator) or node.op == "call_module":
            raise UnplannableError(f"it has {node.target}")
        if node.op != "placeholder" and any(map(_is_differentiated, tensors_in(example))):
            raise UnplannableError("gradients are on")
        if node.op == "call_function" and re.search("_increment_nesting|_dual_level", str(node.target)):
            raise UnplannableError("it has a transform of torch.func")
        if any(map(_has_a_floor_of_one, tree_leaves(example))):
            raise UnplannableError("a size in it is the larger of 1 and another")
        if any(
            free_unbacked_symbols(each)
            for each in tree_leaves(example)
            if isinstance(each, (Tensor, *SYMBOLIC))
        ):
            raise UnplannableError("a size or a number in it depends on a tensor's values")


def record(graph: fx.GraphModule) -> Program:
    _refuse_what_cannot_be_recorded(graph)
    try:
        return _record(graph, keeps_layouts=False)
    except (LayoutShowsError, RuntimeError):  # An operator may refuse other strides than PyTorch's own.
        return _record(graph, keeps_layouts=True)


def _record(graph: fx.GraphModule, keeps_layouts: bool) -> Program:
    has_gradients = torch.is_grad_enabled()
    # In inference mode, operators such as linear arrive whole.
    with torch.inference_mode(), TracingContext.get().fake_mode, enable_python_dispatcher():
        torch.set_grad_enabled(has_gradients)
        program = _Run(graph, keeps_layouts).record()
        if torch.is_grad_enabled() != has_gradients:
            raise UnplannableError("it turns gradients on or off")
    return program
