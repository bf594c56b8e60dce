"""The operators on each element alone."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from oarlock.torch._compiler.lowering.operands import are_floats, aten, is_fixed
from oarlock.torch._compiler.recorder import Recorder, lowers


def _of_one(kind: str, recorder: Recorder, x: Tensor, **settings: Any) -> Any:
    if not are_floats(x):
        return NotImplemented
    return recorder.step(kind, [x], recorder.new_result(torch.empty_like, x), **settings)


def _activate(activation: str, recorder: Recorder, x: Tensor) -> Any:
    return _of_one("activate", recorder, x, activation=activation)


def _as_tensor(recorder: Recorder, operand: Any) -> Any:
    if isinstance(operand, Tensor):
        return operand
    return (
        recorder.constant(operand)
        if is_fixed(operand)
        else torch.scalar_tensor(operand, dtype=torch.float32, device="cpu")
    )


def _of_two(kind: str, recorder: Recorder, a: Any, b: Any, alpha: Any = 1) -> Any:
    tensors = [each for each in (a, b) if isinstance(each, Tensor)]
    if not tensors or not are_floats(*tensors) or any(isinstance(each, complex) for each in (a, b)):
        return NotImplemented
    if not (is_fixed(alpha) and alpha == 1):
        b = b * alpha
    y = recorder.new_result(aten.add.Tensor, tensors[0], tensors[-1])
    return recorder.step(kind, [_as_tensor(recorder, a), _as_tensor(recorder, b)], y)


for _kind in "add", "sub", "mul", "div":
    lowers(getattr(aten, _kind).Tensor, getattr(aten, _kind).Scalar)(partial(_of_two, _kind))
for _kind in "exp", "erf", "log", "sqrt":
    lowers(getattr(aten, _kind).default)(partial(_of_one, _kind))
for _kind in "relu", "relu6", "silu", "tanh", "sigmoid", "hardswish":
    lowers(getattr(aten, _kind).default)(partial(_activate, _kind))


@lowers(aten.gelu.default)
def _gelu(recorder: Recorder, x: Tensor, approximate: str = "none") -> Any:
    return _activate({"none": "gelu", "tanh": "gelu_tanh"}[approximate], recorder, x)


@lowers(aten.hardtanh.default)
def _hardtanh(recorder: Recorder, x: Tensor, least: Any = -1, most: Any = 1) -> Any:
    return (
        _activate("relu6", recorder, x)
        if is_fixed(least, most) and (least, most) == (0, 6)
        else NotImplemented
    )


@lowers(aten.hardsigmoid.default)
def _hardsigmoid(recorder: Recorder, x: Tensor) -> Any:
    return _activate("relu6", recorder, x + 3) / 6 if are_floats(x) else NotImplemented


@lowers(aten.glu.default)
def _glu(_recorder: Recorder, x: Tensor, dim: int = -1) -> Any:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


@lowers(aten.rsub.Scalar, aten.rsub.Tensor)
def _rsub(recorder: Recorder, x: Tensor, other: Any, alpha: Any = 1) -> Any:
    return _of_two("sub", recorder, other, x, alpha)


@lowers(aten.neg.default)
def _neg(recorder: Recorder, x: Tensor) -> Any:
    return _of_two("mul", recorder, x, -1)


@lowers(aten.reciprocal.default)
def _reciprocal(recorder: Recorder, x: Tensor) -> Any:
    return _of_two("div", recorder, 1, x)


@lowers(aten.rsqrt.default)
def _rsqrt(_recorder: Recorder, x: Tensor) -> Any:
    return x.sqrt().reciprocal() if are_floats(x) else NotImplemented


@lowers(aten.pow.Tensor_Scalar)
def _pow(recorder: Recorder, x: Tensor, exponent: Any) -> Any:
    if not (isinstance(exponent, int | float) and are_floats(x)):
        return NotImplemented
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    if exponent in (0.5, -0.5):
        return x.sqrt() if exponent > 0 else x.rsqrt()
    return _of_one("pow", recorder, x, exponent=float(exponent))


@lowers(aten.addcmul.default)
def _addcmul(_recorder: Recorder, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Any:
    return torch.add(x, a * b, alpha=value) if are_floats(x, a, b) else NotImplemented
