"""Dynamo checks its guards on every call, from a cache that the weights have just swept. Each one counts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext

from oarlock.torch._tensors import PackedTensor


def drop_implied_guards(graph: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """A packed weight's type and metadata settle its shape and that of its bytes."""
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
