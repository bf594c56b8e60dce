"""Which of our classes a module takes once its weights are packed."""

from functools import cache
from typing import Any

import torch
from torch import nn

from oarlock.torch._convolutions import HOLDERS
from oarlock.torch._dense import Conv1D, Holder, Linear
from oarlock.torch._experts import Experts, follows_the_interface
from oarlock.torch._extension import class_under_parametrization, original_class
from oarlock.torch._multihead import MultiheadAttention
from oarlock.torch._packing import Form
from oarlock.torch._plain_code import agrees, is_plain_code, probe
from oarlock.torch._recurrent import Recurrent

BY_CLASS: dict[type, type[Holder]] = {
    nn.Linear: Linear,
    nn.modules.linear.NonDynamicallyQuantizableLinear: Linear,
    nn.MultiheadAttention: MultiheadAttention,
    nn.LSTM: Recurrent,
    nn.GRU: Recurrent,
}
DENSE_NAMES = {"weight", "bias", "T", "t", "torch", "matmul", "F", "linear"}


@cache
def _is_dense_layer(kind: type, forward: Any) -> bool:
    """Whether a subclass of `nn.Linear` only spells its product otherwise, as Falcon's does."""
    if forward is nn.Linear.forward or not is_plain_code(forward, DENSE_NAMES):
        return False
    weight = probe(3, 5).round()
    with torch.autocast("cpu", enabled=False):
        return all(
            agrees(
                kind,
                {"_parameters": {"weight": weight, "bias": bias}},
                x,
                nn.functional.linear(x, weight, bias),
                1e-6,
            )
            for bias in (None, probe(3).round())
            for x in (probe(5).round(), probe(4, 5).round(), probe(2, 4, 5).round())
        )


def holder_for(module: nn.Module) -> type[Holder] | None:
    """A layer must be of exactly a known class. An embedding keeps its `forward`, so a subclass will do."""
    kind = original_class(module)
    if kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
        return Conv1D
    if kind in BY_CLASS:
        return BY_CLASS[kind]
    if issubclass(kind, nn.Linear):
        return Linear if _is_dense_layer(kind, kind.forward) else None
    if follows_the_interface(module):
        return Experts
    return Holder if issubclass(kind, nn.Embedding) else HOLDERS.get(class_under_parametrization(module))


def forms_of(module: nn.Module) -> dict[str, Form]:
    holder = holder_for(module)
    return holder.forms(module) if holder else {}
