"""Finds the norms and feed-forward blocks that Oarlock has one call for, by what they compute."""

import operator
import re
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, get_num_threads, nn
from torch.utils.dlpack import to_dlpack

import oarlock
from oarlock import _core
from oarlock.torch._layers import LayerNorm, PackedLayer, RmsNorm
from oarlock.torch._operators import capsule, is_watched, needs_gradient, new_output, run_linear

ACTIVATIONS: tuple[Any, ...] = ("relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid")


def _probe(*shape: int) -> Tensor:
    """Values that tell apart functions which agree near 0 or far from it."""
    return (
        torch.linspace(-3, 3.5, torch.Size(shape).numel(), dtype=torch.float32, device="cpu")
        .sinh()
        .reshape(shape)
        * 2
    )


def replace_norm(module: nn.Module) -> str | None:
    """Returns what became of a norm."""
    if type(module) is nn.LayerNorm and len(module.normalized_shape) == 1:
        module.__class__ = LayerNorm
        return "Oarlock's layer_norm"
    if not re.search(r"(RMS|T5Layer)Norm$", type(module).__name__):
        return None
    eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    parameters = dict(module.named_parameters())
    if isinstance(eps, float) and list(parameters) == ["weight"] and module.weight.dim() == 1:
        gains = _probe(len(module.weight))
        x = _probe(2, len(gains)) * torch.tensor([[1], [eps**0.5]], device="cpu")
        given = type(module).forward.__code__.co_argcount == 2 and torch.func.functional_call(
            module, {"weight": gains}, x
        )
        if isinstance(given, Tensor) and torch.allclose(
            given, nn.functional.rms_norm(x, gains.shape, gains, eps)
        ):
            module.__class__, module.eps = RmsNorm, eps
            return "Oarlock's rms_norm"
    return "left: it is not a plain RMS norm"


def _activation_of(module: nn.Module) -> str | None:
    if not re.search("ReLU|GELU|SiLU|Tanh|Sigmoid", type(module).__name__) or any(
        True for _ in module.parameters()
    ):
        return None
    given = module.forward(_probe(64))
    for name in ACTIVATIONS:
        if torch.allclose(given, torch.from_numpy(oarlock.activate(name, _probe(64))), rtol=1e-5, atol=2e-6):
            return name
    return None


class _ChildTracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


class FeedForward(NamedTuple):
    """activation(first(x)), times up(x) if there is one, then each of the rest: all by their names."""

    first: str
    activation: str
    up: str | None
    rest: list[str]
    function: str


def _feed_forward_of(module: nn.Module) -> FeedForward | None:
    functions = {name: found for name, child in module.named_children() if (found := _activation_of(child))}
    if not functions or not any(isinstance(child, PackedLayer) for child in module.children()):
        return None
    was_training, module.training = module.training, False
    try:
        nodes = list(_ChildTracer().trace(module).nodes)
    except Exception:  # Its forward is more than a tracer can follow, and so more than a feed-forward block.
        return None
    finally:
        module.training = was_training
    steps = [
        (
            node.target
            if node.op == "call_module" and node.target in module._modules
            else node.op
            if node.target is not operator.mul
            else "*",
            [nodes.index(each) if isinstance(each, fx.Node) else None for each in node.args]
            + list(node.kwargs),
        )
        for node in nodes
    ]
    match steps:
        case [("placeholder", []), (first, [0]), (activation, [1]), (up, [0]), ("*", [2, 3]), *_]:
            done = 5
        case [("placeholder", []), (first, [0]), (activation, [1]), *_]:
            up, done = None, 3
        case _:
            return None
    rest = [name for name, _ in steps[done:-1]]
    is_chain = all(inputs == [position] for position, (_, inputs) in enumerate(steps[done:], done - 1))
    layers = [module._modules.get(name) for name in (first, up or first)]
    if (
        is_chain
        and activation in functions
        and set(rest) <= set(module._modules)
        and all(isinstance(each, PackedLayer) for each in layers)
    ):
        return FeedForward(first, activation, up, rest, functions[activation])
    return None


def _is_untouched(child: nn.Module, kind: type) -> bool:
    """An adapter or a hook that came after the conversion must see the values between the layers."""
    return not child._forward_hooks and not child._forward_pre_hooks and isinstance(child, kind)


def _fused_forward(module: nn.Module, block: FeedForward, kind: type, *arguments: Any, **options: Any) -> Any:
    children = module._modules
    first, up = children[block.first], children[block.up or block.first]
    if (
        len(arguments) != 1
        or options
        or module.training
        or is_watched(x := arguments[0])
        or not (
            _is_untouched(first, PackedLayer)
            and _is_untouched(up, PackedLayer)
            and _is_untouched(children[block.activation], kind)
        )
        or first.arithmetic != up.arithmetic
        or needs_gradient(x, bias := first._parameters["bias"], up_bias := up._parameters["bias"])
    ):
        return type(module).forward(module, *arguments, **options)
    if block.up is None:
        y = run_linear(x, first.handle, bias, block.function, first.arithmetic)
    else:
        y = new_output(x, first.layout[1])
        operands = capsule(x), first.handle, capsule(bias), up.handle, capsule(up_bias)
        _core.torch_gated(get_num_threads(), *operands, block.function, first.arithmetic, to_dlpack(y))
    for name in block.rest:
        y = children[name](y)
    return y


def fuse_feed_forward(module: nn.Module) -> str | None:
    """Returns what became of a feed-forward block."""
    block = None if "forward" in vars(module) else _feed_forward_of(module)
    if block is None or (
        block.up and module._modules[block.up].layout[1] != module._modules[block.first].layout[1]
    ):
        return None
    module.forward = partial(_fused_forward, module, block, type(module._modules[block.activation]))
    return f"{block.function} fused into {block.first}" + (f" and {block.up}" if block.up else "")
