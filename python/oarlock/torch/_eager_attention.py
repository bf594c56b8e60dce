"""Attention with soft caps and sinks. "sdpa" has neither, so such a model has a function of its own."""

import inspect
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _operators as operators
from oarlock.torch._attention import EAGER_MARK, MARK, attend, is_usual
from oarlock.torch._plain_code import probe

NAME = "eager_attention_forward"
KNOWN_ARGUMENTS = {
    "module",
    "query",
    "key",
    "value",
    "attention_mask",
    "dropout",
    "scaling",
    "softcap",
    "kwargs",
}


class EagerMark:
    """On a module whose function was proved to be ours. The others of its file go on to that function."""

    def __init__(self, home: str, has_cap: bool, has_sinks: bool) -> None:
        self.home, self.has_cap, self.has_sinks = home, has_cap, has_sinks
        setattr(import_module(home), NAME, partial(_attend, _own_function(home)))

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerMark, (self.home, self.has_cap, self.has_sinks)  # It may be read in another process.


def _own_function(home: str) -> Any:
    function = getattr(import_module(home), NAME)
    return function.args[0] if isinstance(function, partial) and function.func is _attend else function


def _attend(
    own: Any, module: Any, query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any
) -> Any:
    mark, scale = getattr(module, EAGER_MARK, None), options.get("scaling")
    if (
        mark is not None
        and len(others) == 1
        and scale is not None
        and not (options.get("dropout") or options.get("output_attentions", module.config.output_attentions))
    ):
        mask, sinks = others[0], module.sinks if mark.has_sinks else None
        if is_usual(query, key, value, mask, sinks) and (mask is None or mask.is_floating_point()):
            cap = options.get("softcap") if mark.has_cap else None
            mask = None if mask is None else mask[..., : key.shape[2]]
            return attend(
                query, key, value, mask, False, scale, getattr(module, MARK).arithmetic, cap, sinks
            ), None
    return own(module, query, key, value, *others, **options)


def _computes_attention(function: Any, module: Any, has_cap: bool, has_sinks: bool) -> bool:
    group = getattr(module, "num_key_value_groups", 1)
    heads = len(module.sinks) if has_sinks else 2 * group
    bare = object.__new__(type(module))
    bare.__dict__ = vars(module) | {"training": False, "_parameters": {"sinks": probe(heads).sin() * 3}}
    q, k, v = (
        probe(2, count, 5, 8).mul(salt).sin()
        for count, salt in [(heads, 9), (heads // group, 7), (heads // group, 5)]
    )
    mask, sinks = probe(2, 1, 5, 5).cos(), bare.sinks if has_sinks else None
    try:
        y = function(bare, q, k, v, mask, scaling=0.9, dropout=0.0, softcap=1.5, s_aux=sinks)[0]
    except (RuntimeError, TypeError, AttributeError):  # It wants more than that.
        return False
    expected = operators.run_attention(q, k, v, mask, False, 0.9, "full", 1.5 if has_cap else None, sinks)
    return y.shape == expected.shape and bool(torch.allclose(y, expected, atol=1e-5))


def switch_eager_attention(module: Any) -> None:
    forward = inspect.unwrap(type(module).forward)
    if MARK not in vars(module) or NAME not in getattr(getattr(forward, "__code__", None), "co_names", ()):
        return
    home = forward.__globals__["__name__"]
    function = _own_function(home)
    if not inspect.isfunction(function):
        return
    arguments = set(inspect.signature(function).parameters)
    has_cap = "softcap" in arguments
    has_sinks = "sinks" in function.__code__.co_names and isinstance(
        module._parameters.get("sinks"), nn.Parameter
    )
    # An option that it fetches by name could do anything.
    is_known = arguments <= KNOWN_ARGUMENTS and not {"get", "pop", "getattr", "hasattr", "config"} & set(
        function.__code__.co_names
    )
    if (has_cap or has_sinks) and is_known and _computes_attention(function, module, has_cap, has_sinks):
        vars(module)[EAGER_MARK] = EagerMark(home, has_cap, has_sinks)
