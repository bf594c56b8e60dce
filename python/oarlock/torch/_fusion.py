"""What pickles from release 0.2 name in place of a feed-forward block's `forward`."""

from typing import Any, NamedTuple

from torch import nn


class FeedForward(NamedTuple):
    first: str
    activation: str
    up: str | None
    rest: list[str]
    function: str


def _fused_forward(module: nn.Module, _block: FeedForward, _kind: type, /, *inputs: Any, **named: Any) -> Any:
    return type(module).forward(module, *inputs, **named)
