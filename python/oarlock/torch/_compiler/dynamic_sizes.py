"""One graph for all sizes. By itself, Dynamo traces for the first call's, and again as each one changes."""

import re
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo import callback_handler, config, pgo
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx.experimental import _config as shape_config

_this_thread = threading.local()


def _has(graph: fx.GraphModule, pattern: str) -> bool:
    return any(
        re.match(pattern, str(getattr(node.target, "__name__", node.target)))
        for node in graph.graph.nodes
        if node.op.startswith("call")
    )


def _tells_one_from_many(graph: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether a size of 0 or 1 may change a rank, which a graph for all sizes would not follow."""
    return _has(graph, "squeeze") or any(isinstance(each, Tensor) and each.numel() == 0 for each in inputs)


def _loosen_sizes(tracer: InstructionTranslator, graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """As if each had been seen to change. An image's sides wait until they do, as they are slow to trace."""
    has_images = _has(graph, "conv(_transpose)?[23]d")
    for node, value in zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True):
        if type(value) is Tensor:
            seen = pgo.process_automatic_dynamic(tracer, node._dynamo_source.name, pgo.FrameStateSizeEntry())
            if isinstance(seen.size, tuple) and isinstance(seen.stride, tuple):
                loose = 1 if has_images and value.dim() > 3 else value.dim()
                seen.size = (pgo.auto_dynamic,) * loose + seen.size[loose:]
                seen.stride = tuple(
                    pgo.auto_dynamic if isinstance(each, int) and each > 1 else each for each in seen.stride
                )


def trace_with_dynamic_sizes(graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """Returns if `graph` was traced so, or `dynamic=False` was asked for. Otherwise Dynamo starts again."""
    if getattr(_this_thread, "is_retracing", False) or not config.automatic_dynamic_shapes:
        return
    settings = ExitStack()

    def restore(*_arguments: object) -> None:
        callback_handler.end_callbacks = [
            each for each in callback_handler.end_callbacks if each is not restore
        ]
        settings.close()

    callback_handler.register_end_callback(restore)
    settings.callback(setattr, _this_thread, "is_retracing", False)
    _this_thread.is_retracing = True
    settings.enter_context(config.patch(specialize_float=True))
    # Sizes that happen to be equal now need not stay so.
    settings.enter_context(shape_config.patch(use_duck_shape=False))
    if torch.__version__ >= "2.10" and not _tells_one_from_many(graph, inputs):
        settings.enter_context(shape_config.patch(backed_size_oblivious=True))
    tracer = InstructionTranslator.current_tx()
    _loosen_sizes(tracer, graph, inputs)
    tracer.speculation_log.clear()  # The next trace may take other branches.
    # It is the one restart that Dynamo takes from a back end.
    raise TensorifyScalarRestartAnalysis(restart_reason="Oarlock asks for dynamic sizes")
