"""A weight under weight norm keeps its two parameters. Their product is packed, and follows them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize
from torch.nn.utils.weight_norm import WeightNorm

import oarlock
from oarlock._weights import Kernel
from oarlock.torch._source import Source, Traits, digest, pack_like


class Factors(NamedTuple):
    """The weight is direction * length / norm(direction), with a norm for each position along `axis`."""

    length: Tensor
    direction: Tensor
    # PyTorch's -1 means one norm for all.
    axis: int

    def product(self) -> Tensor:
        """In f64 and in a fixed order, as PyTorch's own sums depend on its threads."""
        length, direction = (each.detach().double().numpy() for each in (self.length, self.direction))
        rows = direction if self.axis == -1 else np.moveaxis(direction, self.axis, 0)
        squares = oarlock.sum(np.square(rows).reshape(length.size, -1), axis=-1)
        with np.errstate(all="ignore"):
            weight = direction * (length / np.sqrt(squares).reshape(length.shape))
        return torch.from_numpy(weight).to(self.direction.dtype)


def factors_of(module: nn.Module) -> Factors | None:
    """None unless weight norm alone makes the module's weight, as a parametrization or as a hook."""
    if parametrize.is_parametrized(module):
        steps: Any = module.parametrizations.weight if list(module.parametrizations) == ["weight"] else ()
        if [type(step) for step in steps] != [parametrizations._WeightNorm]:
            return None
        if any(each._forward_hooks or each._forward_pre_hooks for each in steps.modules()):
            return None
        found: Any = steps.original0, steps.original1, steps[0].dim
    else:
        # A later hook might change the weight.
        hook = next(reversed(module._forward_pre_hooks.values()), None)
        if type(hook) is not WeightNorm or hook.name != "weight":
            return None
        found = module._parameters.get("weight_g"), module._parameters.get("weight_v"), hook.dim
    is_plain = all(type(each) is nn.Parameter and each.is_cpu for each in found[:2])
    return Factors(*found) if is_plain else None


class NormedWeight:
    """Each use reads the factors, since a write through `.data` or NumPy leaves no other sign."""

    def __init__(self, storage: str, arithmetic: str) -> None:
        self.storage, self.arithmetic = storage, arithmetic
        self._packed: tuple[object, Source] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NormedWeight, (self.storage, self.arithmetic)

    def source(self, factors: Factors, kernel: Kernel) -> Source:
        dtype = factors.direction.dtype
        tensors = factors.length, factors.direction
        state = (
            kernel,
            dtype,
            factors.axis,
            *((each.shape, digest(each.detach().contiguous())) for each in tensors),
        )
        packed = self._packed
        if packed is None or packed[0] != state:
            traits = Traits(dtype, self.arithmetic, self.storage == "exact", is_transposed=False)
            weight = pack_like(factors.product(), kernel, traits, self.storage)
            packed = self._packed = state, Source.of(weight, traits)
        return packed[1]
