"""Steps read their operands' memory with no checks, so they rest on Dynamo's guards."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import fx
from torch._dynamo import callback_handler, config
from torch._guards import TracingContext

from oarlock.torch._tensors import PackedTensor


def until_compiled() -> ExitStack:
    """It is closed once Dynamo is done with this frame, which is after the back end has returned."""
    stack = ExitStack()

    def close(*_arguments: object) -> None:
        callback_handler.end_callbacks = [
            each for each in callback_handler.end_callbacks if each is not close
        ]
        stack.close()

    callback_handler.register_end_callback(close)
    return stack


def guard_parameters_on_every_call() -> None:
    """Dynamo would trust one while its module's dictionary is unchanged, but `.data` can be replaced."""
    until_compiled().enter_context(config.patch(skip_tensor_guards_with_matching_dict_tags=False))


def drop_implied_guards(graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """Each guard counts, as all run on every call, from a cache that the weights have just swept.

    A packed weight's type and metadata settle its shape and that of its bytes.
    """
    placeholders = zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True)
    weights = {node._dynamo_source for node, value in placeholders if type(value) is PackedTensor}

    def is_implied(guard: Any) -> bool:
        source = guard.originating_source
        if source in weights:  # This one also says whether it requires gradients.
            return guard.create_fn_name() == "TENSOR_MATCH" and not torch.is_grad_enabled()
        is_of_its_inside = (
            type(source).__name__ == "SubclassAttrListSource" or getattr(source, "member", None) == "words"
        )
        return is_of_its_inside and source.base in weights

    guards = TracingContext.get().guards_context.dynamo_guards
    guards.inner = type(guards.inner)(each for each in guards.inner if not is_implied(each))
