"""Copies, and the views that need care."""

from typing import Any

import torch
from torch import Tensor

from oarlock.torch._compiler.lowering.operands import are_floats, aten
from oarlock.torch._compiler.program import UnplannableError
from oarlock.torch._compiler.recorder import Recorder, lowers, memory_of


@lowers(aten.view.default, aten._unsafe_view.default)
def _view(recorder: Recorder, x: Tensor, shape: Any) -> Tensor:
    try:
        with recorder.paused():
            return x.view(shape)
    except (RuntimeError, ValueError):  # It could in PyTorch's own layout.
        dense = x.clone(memory_format=torch.contiguous_format)
        with recorder.paused():
            return dense.view(shape)


@lowers(aten.as_strided.default)
def _as_strided(recorder: Recorder, x: Tensor, _shape: Any, _strides: Any, storage_offset: Any = None) -> Any:
    if storage_offset is not None and recorder.window(x).buffer.given is not None:
        raise UnplannableError("as_strided counts from the start of an input's memory")
    return NotImplemented


@lowers(aten.lift_fresh.default)
def _literal(_recorder: Recorder, constant: Tensor) -> Tensor:
    return constant.clone()


@lowers(aten.clone.default)
def _clone(recorder: Recorder, x: Tensor, **options: Any) -> Any:
    return (
        recorder.step("copy", [x], recorder.new_result(aten.clone, x, **options))
        if are_floats(x)
        else NotImplemented
    )


@lowers(aten._to_copy.default)
def _cast(recorder: Recorder, x: Tensor, **options: Any) -> Any:
    with recorder.paused():
        y = aten._to_copy(x, **options)
    if not (are_floats(x, y) and y.device.type == "cpu" and y.layout == torch.strided):
        return NotImplemented
    y = recorder.new_like(y)
    recorder.window(y).buffer.must_round = y.dtype != x.dtype
    return recorder.step("copy", [x], y)


@lowers(aten.copy_.default)
def _copy(recorder: Recorder, target: Tensor, x: Any, _non_blocking: bool = False) -> Any:
    if not are_floats(target, x) or x.dim() > target.dim():
        return NotImplemented
    written, read = recorder.window(target), recorder.window(x)
    if written.buffer.given is not None or written.buffer is read.buffer:
        return NotImplemented
    recorder.changed.add(memory_of(target))
    return recorder.step("copy", [x], target)


@lowers(aten.cat.default)
def _cat(recorder: Recorder, tensors: list[Tensor], dim: int = 0) -> Any:
    if not are_floats(*tensors):
        return NotImplemented
    y, start = recorder.new_result(aten.cat, tensors, dim), 0
    for x in tensors:
        if x.dim() == y.dim():  # An empty vector may be joined to anything.
            # Unlike `narrow`, it asks nothing about the sizes, and so adds no guard.
            with recorder.paused():
                part = y.as_strided(x.shape, y.stride(), start * y.stride(dim))
            recorder.step("copy", [x], part)
            start += x.shape[dim]
    return y


@lowers(aten.dropout.default, aten.feature_dropout.default, aten.alpha_dropout.default)
def _dropout(_recorder: Recorder, x: Tensor, p: float, train: bool) -> Any:
    return NotImplemented if train and p else x
