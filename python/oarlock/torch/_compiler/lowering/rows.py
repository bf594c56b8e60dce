"""Norms, sums and the other operators along an axis."""

from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from oarlock.torch._compiler.lowering.operands import are_floats, aten, contiguous, is_fixed, ours
from oarlock.torch._compiler.program import UnplannableError
from oarlock.torch._compiler.recorder import Recorder, lowers


@lowers(ours.norm.default)
def _norm(recorder: Recorder, x: Tensor, weight: Any, bias: Any, eps: Any, centres: bool) -> Any:
    if not (are_floats(x, weight, bias) and is_fixed(eps)):
        return NotImplemented
    y = recorder.new(x.shape, x.dtype)
    return recorder.step("norm", [x, weight, bias, None], y, None, eps=float(eps), centres=centres)


def _over_last_axes(
    recorder: Recorder, x: Tensor, shape: Any, weight: Any, bias: Any, eps: Any, centres: bool
) -> Any:
    weight, bias = (None if each is None else each.flatten() for each in (weight, bias))
    y = _norm(recorder, x.flatten(-len(shape)), weight, bias, eps, centres)
    return y if y is NotImplemented else y.view(x.shape)


@lowers(aten.layer_norm.default)
def _layer_norm(
    recorder: Recorder,
    x: Tensor,
    shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
    *_cudnn: bool,
) -> Any:
    return _over_last_axes(recorder, x, shape, weight, bias, eps, True)


@lowers(aten.rms_norm.default)
def _rms_norm(recorder: Recorder, x: Tensor, shape: Any, weight: Any = None, eps: Any = None) -> Any:
    if eps is None and x.dtype != torch.float32:
        return NotImplemented
    return _over_last_axes(
        recorder, x, shape, weight, None, torch.finfo(x.dtype).eps if eps is None else eps, False
    )


def _by_channel(recorder: Recorder, x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    shape, dtype = (-1, *[1] * (x.dim() - 2)), x.dtype
    x = x if scale is None else x * scale.view(shape)
    x = x if shift is None else x + shift.view(shape)
    return x if x.dtype == dtype else recorder.new(x.shape, dtype, x.stride()).copy_(x)


@lowers(aten.group_norm.default)
def _group_norm(
    recorder: Recorder,
    x: Tensor,
    groups: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
    *_cudnn: bool,
) -> Any:
    if not (are_floats(x, weight, bias) and is_fixed(eps)):
        return NotImplemented
    rows = contiguous(x).view(x.shape[0], groups, prod(x.shape[1:]) // groups)
    return _by_channel(recorder, _norm(recorder, rows, None, None, eps, True).view(x.shape), weight, bias)


@lowers(aten.instance_norm.default)
def _instance_norm(
    recorder: Recorder, x: Tensor, weight: Any, bias: Any, mean: Any, _variance: Any, *options: Any
) -> Any:
    uses_own_statistics, _momentum, eps, _cudnn = options
    if mean is not None or not uses_own_statistics:
        return NotImplemented
    return _group_norm(recorder, x, x.shape[1], weight, bias, eps)


@lowers(aten.batch_norm.default)
def _batch_norm(
    recorder: Recorder, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any
) -> Any:
    """From the parameters as they are on each call. Fusion hands both vectors to a convolution."""
    training, _momentum, eps, _cudnn = options
    if training and mean is not None:  # Its schema does not say that it writes them.
        raise UnplannableError("a batch norm is in training")
    if training or not are_floats(x, weight, bias, mean, variance):
        return NotImplemented
    scale = (1 if weight is None else weight) / (variance.float() + eps).sqrt()
    return _by_channel(recorder, x, scale, (0 if bias is None else bias) - mean * scale)


def _softmax(kind: str, recorder: Recorder, x: Tensor, dim: int, _half_to_float: bool) -> Any:
    if not are_floats(x) or x.dim() == 0:
        return NotImplemented
    y = recorder.new(x.shape, x.dtype)
    recorder.step(kind, [x.movedim(dim, -1)], y.movedim(dim, -1))
    return y


lowers(aten._softmax.default)(partial(_softmax, "softmax"))
lowers(aten._log_softmax.default)(partial(_softmax, "log_softmax"))


@lowers(aten.topk.default)
def _top_k(
    recorder: Recorder, x: Tensor, count: Any, dim: int = -1, largest: bool = True, _sorted: bool = True
) -> Any:
    if not (are_floats(x) and largest and x.dim() and dim % x.dim() == x.dim() - 1):
        return NotImplemented
    results = tuple(recorder.new((*x.shape[:-1], count), dtype) for dtype in (x.dtype, torch.int64))
    recorder.step("top_k", [x], *results)
    return results


def _axes(x: Tensor, dim: Any) -> list[int]:
    return sorted(axis % x.dim() for axis in dim or range(x.dim()))


@lowers(aten.sum.dim_IntList, aten.sum.default)
def _sum(recorder: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if not are_floats(x) or x.dim() == 0 or dtype not in (None, torch.float32, x.dtype):
        return NotImplemented
    axes = _axes(x, dim)
    rows = x.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))
    y = recorder.step("sum", [rows], recorder.new(rows.shape[:-1], dtype or x.dtype))
    return y.view([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if keepdim else y


@lowers(aten.mean.dim, aten.mean.default)
def _mean(recorder: Recorder, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if x.dim() == 4 and _axes(x, dim) == [2, 3] and are_floats(x) and dtype is None:
        y = recorder.step("global_pool", [x], recorder.new((*x.shape[:2], 1, 1), x.dtype))
        return y if keepdim else y.view(x.shape[:2])
    total = _sum(recorder, x, dim, keepdim, dtype)
    return total if total is NotImplemented else total / prod(x.shape[axis] for axis in _axes(x, dim))


@lowers(aten.var_mean.correction)
def _variance_and_mean(
    _recorder: Recorder, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    if not are_floats(x) or x.dim() == 0:
        return NotImplemented
    axes = _axes(x, dim)
    mean, count = x.mean(axes, keepdim=True), prod(x.shape[axis] for axis in axes)
    variance = (x - mean).square().sum(axes, keepdim) / torch.sym_max(
        count - (1 if correction is None else correction), 0
    )
    return variance, mean.view(variance.shape)


@lowers(aten.var.correction)
def _variance(*arguments: Any, **options: Any) -> Any:
    both = _variance_and_mean(*arguments, **options)
    return both if both is NotImplemented else both[0]


@lowers(aten.std.correction)
def _deviation(*arguments: Any, **options: Any) -> Any:
    variance = _variance(*arguments, **options)
    return variance if variance is NotImplemented else variance.sqrt()


@lowers(aten.linalg_vector_norm.default)
def _length(
    _recorder: Recorder, x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if order != 2 or dtype is not None or not are_floats(x) or x.dim() == 0:
        return NotImplemented
    return x.square().sum(_axes(x, dim), keepdim).sqrt()
