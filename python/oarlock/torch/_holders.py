"""Which of our classes a module takes once its weight is packed."""

from torch import nn

from oarlock.torch._convolutions import HOLDERS
from oarlock.torch._dense import Conv1D, Holder, Linear
from oarlock.torch._extension import class_under_parametrization, original_class


def holder_for(module: nn.Module) -> type[Holder] | None:
    """A layer must be of exactly a known class. An embedding keeps its `forward`, so a subclass will do."""
    kind = original_class(module)
    if kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
        return Conv1D
    if kind is nn.Linear:
        return Linear
    return Holder if issubclass(kind, nn.Embedding) else HOLDERS.get(class_under_parametrization(module))
