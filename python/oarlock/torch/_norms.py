"""What norms become, and the proof that a module is a plain RMS norm."""

import dis
import re
from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _operators as operators
from oarlock.torch._extension import Extension, has_own_forward, original_class

# A function that uses no other names, compares nothing and stores nothing cannot depend on a mode or a shape.
PLAIN_NAMES = {
    *("weight", "eps", "variance_epsilon", "normalized_shape", "_norm"),
    *("torch", "F", "rms_norm", "pow", "square", "mean", "sqrt", "rsqrt"),
    *("dtype", "to", "type_as", "float", "float32", "float16", "bfloat16"),
}


class Norm(Extension):
    def run(self, x: Any, bias: Tensor | None, eps: Any, *, centres: bool) -> Tensor | None:
        """None where the original `forward` must run."""
        gains = self.weight
        if (
            not isinstance(x, Tensor)
            or not x.is_cpu
            or x.is_nested
            or x.dtype not in operators.FLOATS
            or not isinstance(eps, float)
            or self.is_patched()
            or operators.needs_gradient(x, gains, bias)
            or operators.is_transformed()
        ):
            return None
        for each in gains, bias:
            if each is not None and (each.dtype != x.dtype or each.shape != x.shape[-1:]):
                return None
        if torch.compiler.is_compiling():
            return operators.norm(x, gains, bias, eps, centres)
        return (
            None if operators.is_watched(x, gains, bias) else operators.run_norm(x, gains, bias, eps, centres)
        )


class LayerNorm(Norm):
    def forward(self, input: Tensor) -> Tensor:
        fits = isinstance(input, Tensor) and (input.size(-1),) == self.normalized_shape
        y = self.run(input, self.bias, self.eps, centres=True) if fits else None
        return super().forward(input) if y is None else y


class RmsNorm(Norm):
    """Any module that computes x / sqrt(mean(x ** 2) + eps) * weight."""

    def forward(self, *inputs: Any, **named: Any) -> Any:
        is_plain_call = len(inputs) == 1 and not named and self.weight is not None
        y = self.run(inputs[0], None, eps_of(self), centres=False) if is_plain_call else None
        return super().forward(*inputs, **named) if y is None else y


def eps_of(module: nn.Module) -> Any:
    return module.variance_epsilon if "variance_epsilon" in module.__dict__ else module.__dict__.get("eps")


def _is_plain_code(function: Any, module: nn.Module) -> bool:
    code = getattr(function, "__code__", None)
    if code is None or code.co_argcount != 2 or code.co_freevars or not PLAIN_NAMES.issuperset(code.co_names):
        return False
    if {"eps", "variance_epsilon"} <= {*code.co_names, *vars(module)}:
        return False
    for instruction in dis.get_instructions(code):
        if re.match("COMPARE|MAKE_FUNCTION|STORE_(?!FAST)|DELETE_(?!FAST)", instruction.opname):
            return False
    if "_norm" not in code.co_names:
        return True
    helper = getattr(type(module), "_norm", None)
    return helper is not function and "_norm" not in vars(module) and _is_plain_code(helper, module)


def _probe(*shape: int) -> Tensor:
    """Values that tell apart functions which agree near 0 or far from it."""
    return torch.linspace(-3, 3.5, torch.Size(shape).numel(), device="cpu").sinh().reshape(shape).float() * 2


def _computes_rms_norm(module: nn.Module, eps: float) -> bool:
    bare = object.__new__(type(module))  # Its hooks must not see the probes.
    width = len(module.weight)
    rows = _probe(6, width) * torch.tensor([[1], [eps**0.5]] * 3, dtype=torch.float32, device="cpu")
    for shape in (6, width), (1, 2, 3, width):
        for dtype, tolerance in (torch.float32, 1e-5), (torch.bfloat16, 0.03):
            x, gains = rows.reshape(shape).to(dtype), _probe(width).to(dtype)
            bare.__dict__ = vars(module) | {"_parameters": {"weight": gains}}
            try:
                y = bare.forward(given := x.clone())
            except (RuntimeError, IndexError):  # It wants other axes.
                return False
            expected = nn.functional.rms_norm(x.float(), (width,), gains.float(), eps)
            if (y.dtype, y.shape) != (dtype, shape) or not torch.equal(given, x):
                return False
            if not torch.allclose(y.float(), expected, rtol=tolerance):
                return False
    return True


def _is_plain_rms_norm(module: nn.Module) -> bool:
    eps, parameters = eps_of(module), dict(module.named_parameters())
    return (
        isinstance(eps, float)
        and list(parameters) == ["weight"]
        and parameters["weight"].dim() == 1
        and _is_plain_code(type(module).forward, module)
        and _computes_rms_norm(module, eps)
    )


def is_norm(module: nn.Module) -> bool:
    return isinstance(module, nn.LayerNorm) or bool(re.search(r"(RMS|T5Layer)Norm$", type(module).__name__))


def replace_norm(module: nn.Module) -> str | None:
    """Returns why it cannot."""
    if isinstance(module, Norm):
        return None
    if not has_own_forward(module):
        return "other code has changed its forward"
    if isinstance(module, nn.LayerNorm):
        if original_class(module) is not nn.LayerNorm or len(module.normalized_shape) != 1:
            return "it is not a plain layer norm of the last axis"
        LayerNorm.extend(module)
    elif _is_plain_rms_norm(module):
        RmsNorm.extend(module)
    else:
        return "it is not a plain RMS norm"
    return None
