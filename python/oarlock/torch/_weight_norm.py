"""A weight under weight norm keeps its two parameters. Their product is packed, and follows them."""

from typing import Any, NamedTuple, Sequence, cast  # noqa: UP035 As in _operators.

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils.weak import WeakTensorKeyDictionary

import oarlock
from oarlock._convolution import Steps
from oarlock._weights import Kernel
from oarlock.torch import _operators as operators
from oarlock.torch._packing import Form, pack_like
from oarlock.torch._source import Source, Traits, digest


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


class NormedWeight(NamedTuple):
    """How a module's product is packed."""

    storage: str
    arithmetic: str


# For each direction, its product and what that was made from.
_products: Any = WeakTensorKeyDictionary()


def product_of(factors: Factors, kernel: Kernel, normed: NormedWeight) -> Source:
    """Each use reads the factors, since a write through `.data` or NumPy leaves no other sign."""
    dtype = factors.direction.dtype
    state = (
        kernel,
        normed,
        dtype,
        factors.axis,
        [(each.shape, digest(each.detach().contiguous())) for each in factors[:2]],
    )
    made_from, source = _products.get(factors.direction, (None, None))
    if made_from != state:
        traits = Traits(dtype, normed.arithmetic, normed.storage == "exact", is_transposed=False)
        source = Source(*pack_like(factors.product(), Form(kernel), normed.storage), traits)
        _products[factors.direction] = state, source
    return cast(Source, source)


def _run(
    x: Tensor,
    length: Tensor,
    direction: Tensor,
    axis: int,
    bias: Tensor | None,
    groups: int,
    transposed: bool,
    storage: str,
    arithmetic: str,
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    end_padding: Sequence[int],
    output_padding: Sequence[int],
) -> Tensor:
    kernel = Kernel(tuple(direction.shape[2:]), groups, transposed)
    source = product_of(Factors(length, direction, axis), kernel, NormedWeight(storage, arithmetic))
    steps = stride, dilation, padding, end_padding, output_padding
    return operators.run_convolution(x, source.packed, source.layout, bias, *steps, arithmetic, False)


def _like_result(x: Tensor, _length: Tensor, direction: Tensor, *options: Any) -> Tensor:
    _axis, _bias, groups, transposed, _storage, _arithmetic, *steps = options
    outputs = direction.shape[1] * groups if transposed else direction.shape[0]
    return operators.convolved_like(x, Kernel(tuple(direction.shape[2:]), groups, transposed), outputs, steps)


_operator = torch.library.custom_op("oarlock::normed_convolution", _run, mutates_args=(), device_types="cpu")
_operator.register_fake(_like_result)


def normed_convolution(
    x: Tensor, factors: Factors, bias: Tensor | None, steps: Steps, kernel: Any, normed: NormedWeight
) -> Tensor:
    run = _operator if torch.compiler.is_compiling() else _run
    lacks_batch = x.dim() == len(kernel.shape) + 1
    y = run(x[None] if lacks_batch else x, *factors, bias, kernel.groups, kernel.transposed, *normed, *steps)
    return y[0] if lacks_batch else y
