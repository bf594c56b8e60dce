"""A converted module is the user's own object, in a subclass of its class, so its hooks and methods stay."""

from functools import cache
from typing import Any

from torch import nn
from torch.nn.utils import parametrize


class Extension(nn.Module):
    """Comes before a module's own class. Whatever it cannot do, it leaves to that class."""

    _extension: type["Extension"]
    _original: Any
    _original_forward: Any

    @classmethod
    def extend(cls, module: nn.Module) -> None:
        if not isinstance(module, cls):
            module.__class__ = _extended(cls, type(module))  # type: ignore[arg-type]

    @classmethod
    def extend_under_parametrization(cls, module: nn.Module) -> None:
        """PyTorch's own subclass stays on top, where removing the parametrization expects it."""
        if not isinstance(module, cls):
            top = type(module)
            base = _extended(cls, top.__base__)  # type: ignore[arg-type]
            module.__class__ = type(top.__name__, (base,), dict(vars(top)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return blank, (self._extension, self._original), self.__getstate__()


def is_patched(module: Extension) -> bool:
    """Whether its class was given another `forward` since."""
    return _has_new_forward(type(module))


def _has_new_forward(kind: type[Extension]) -> bool:
    return kind._original.forward is not kind._original_forward


# As Dynamo assumes of any class's `forward`. `assume_constant_result` would import all of Dynamo to say so.
vars(_has_new_forward)["_dynamo_marked_constant"] = True


@cache
def _extended(extension: type[Extension], original: Any) -> Any:
    members = {"_extension": extension, "_original": original, "_original_forward": original.forward}
    return type(original.__name__, (extension, original), members)


def blank(extension: Any, original: Any) -> Any:
    return object.__new__(_extended(extension, original))


def original_class(module: nn.Module) -> Any:
    return vars(type(module)).get("_original", type(module))


def class_under_parametrization(module: nn.Module) -> Any:
    kind = parametrize.type_before_parametrizations(module)
    return vars(kind).get("_original", kind)


def has_own_forward(module: nn.Module) -> bool:
    """Whether its `forward` is still the one that was written with its class."""
    kind = original_class(module)
    homes = {base.__module__ for base in kind.__mro__}
    return "forward" not in vars(module) and getattr(kind.forward, "__globals__", {}).get("__name__") in homes
