"""One graph for all sizes. By itself, Dynamo traces for the first call's, and again as each one changes."""

import re
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo import config, pgo
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx.experimental import _config as shape_config

from oarlock.torch._compiler.guards import until_compiled

_this_thread = threading.local()


def _has(graph: fx.GraphModule, pattern: str) -> bool:
    return any(
        re.match(pattern, str(getattr(node.target, "__name__", node.target)))
        for node in graph.graph.nodes
        if node.op.startswith("call")
    )


def _can_treat_one_as_many(graph: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Dynamo makes a graph for sizes of 0 and 1 alone, unless it is told that they change no rank."""
    return (
        torch.__version__ >= "2.16"  # Earlier ones then lose track of the sizes of slices.
        and config.assume_static_by_default  # Or else no axis can be kept at 1.
        and not _has(graph, "squeeze")
        and not any(isinstance(each, Tensor) and each.numel() == 0 for each in inputs)
    )


def _shape_of(node: fx.Node) -> Sequence[Any]:
    example = node.meta.get("example_value")
    return (
        [getattr(getattr(size, "node", None), "hint", size) for size in example.shape]
        if isinstance(example, Tensor)
        else ()
    )


def _broadcasts_first_axis(operand: fx.Node, user: fx.Node) -> bool:
    shape, result = _shape_of(operand), _shape_of(user)
    if not 0 < len(shape) <= len(result) or shape[0] != 1 or (size := result[-len(shape)]) == 1:
        return False
    return any(
        len(other) >= len(shape) and other[-len(shape)] == size
        for other in map(_shape_of, user.all_input_nodes)
    )


def _inputs_that_broadcast(graph: fx.GraphModule) -> set[fx.Node]:
    """Those whose first axis is 1 because it is shared by a batch, and not because the batch is so small."""
    origins: dict[fx.Node, set[fx.Node]] = {}
    found: set[fx.Node] = set()
    for node in graph.graph.nodes:
        origins[node] = {node} if node.op == "placeholder" and _shape_of(node)[:1] == [1] else set()
        for operand in node.all_input_nodes:
            origins[node] |= origins[operand]
            if origins[operand] - found and _broadcasts_first_axis(operand, node):
                found |= origins[operand]
    return found


def _loosen_sizes(tracer: InstructionTranslator, graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """As if each had been seen to change. An image's sides wait until they do, as they are slow to trace."""
    has_images, shared = _has(graph, "conv(_transpose)?[23]d"), _inputs_that_broadcast(graph)
    for node, value in zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True):
        if type(value) is not Tensor:
            continue
        seen = pgo.process_automatic_dynamic(tracer, node._dynamo_source.name, pgo.FrameStateSizeEntry())
        before = seen.size if isinstance(seen.size, tuple) else value.shape
        sizes = list(before) if has_images and value.dim() > 3 else [pgo.auto_dynamic] * value.dim()
        for axis, size in enumerate(value.shape):
            if size == 1 and (axis > 0 or node in shared):  # A dynamic axis cannot broadcast.
                sizes[axis] = 1
            elif axis == 0:
                sizes[axis] = pgo.auto_dynamic
        seen.size = tuple(sizes)
        seen.stride = (
            tuple(pgo.auto_dynamic if isinstance(each, int) and each > 1 else each for each in seen.stride)
            if isinstance(seen.stride, tuple)
            else pgo.auto_unset
        )


def trace_with_dynamic_sizes(graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """Returns if `graph` was traced so, or `dynamic=False` was asked for. Otherwise Dynamo starts again."""
    if getattr(_this_thread, "is_retracing", False) or not config.automatic_dynamic_shapes:
        return
    settings = until_compiled()
    settings.callback(setattr, _this_thread, "is_retracing", False)
    _this_thread.is_retracing = True
    settings.enter_context(config.patch(specialize_float=True))
    # Sizes that happen to be equal now need not stay so.
    settings.enter_context(shape_config.patch(use_duck_shape=False))
    if _can_treat_one_as_many(graph, inputs):
        settings.enter_context(shape_config.patch(backed_size_oblivious=True))
    tracer = InstructionTranslator.current_tx()
    _loosen_sizes(tracer, graph, inputs)
    tracer.speculation_log.clear()  # The next trace may take other branches.
    # It is the one restart that Dynamo takes from a back end.
    raise TensorifyScalarRestartAnalysis(restart_reason="Oarlock asks for dynamic sizes")
