"""Convolution and pooling. Their results have channels last, whatever PyTorch's would."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from oarlock._convolution import Steps
from oarlock._weights import Kernel
from oarlock.torch._compiler.lowering.operands import are_floats, aten, is_fixed, ours
from oarlock.torch._compiler.recorder import Recorder, lowers
from oarlock.torch._kernels import kernel_in
from oarlock.torch._operators import convolved_like


def _new_image(recorder: Recorder, shape: Any, dtype: torch.dtype) -> Tensor:
    return recorder.new((shape[0], *shape[2:], shape[1]), dtype).movedim(-1, 1)


def _convolve(
    recorder: Recorder, operands: list[Any], kernel: Kernel, outputs: int, steps: Any, **settings: Any
) -> Any:
    x = operands[0]
    if not all(is_fixed(*each) for each in steps):
        return NotImplemented
    steps = [[int(number) for number in each] for each in steps]
    with recorder.paused():
        shape = convolved_like(x, kernel, outputs, steps).shape
    settings |= {
        "groups": kernel.groups,
        "transposed": kernel.transposed,
        "steps": steps,
        "activation": "none",
    }
    return recorder.step(
        "convolution", [*operands, None, None], _new_image(recorder, shape, x.dtype), **settings
    )


@lowers(ours.convolution.default)
def _packed_convolution(
    recorder: Recorder, x: Tensor, packed: Tensor, layout: Any, bias: Any, *options: Any
) -> Any:
    *steps, recorder.arithmetic, _channels_last = options
    kernel = kernel_in(layout)
    assert kernel
    return _convolve(
        recorder,
        [x, packed, bias],
        kernel,
        layout[1],
        steps,
        layout=list(layout),
        arithmetic=recorder.arithmetic,
    )


@lowers(aten.convolution.default)
def _convolution(recorder: Recorder, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = options
    if not (are_floats(x, weight, bias) and is_fixed(groups, *weight.shape)):
        return NotImplemented
    kernel = Kernel(tuple(map(int, weight.shape[2:])), int(groups), transposed)
    steps = Steps(stride, dilation, padding, padding, output_padding if transposed else [0])
    outputs = weight.shape[1] * groups if transposed else weight.shape[0]
    return _convolve(recorder, [x, weight, bias], kernel, outputs, steps, layout=None, arithmetic="full")


def _pool(
    kind: str,
    recorder: Recorder,
    x: Tensor,
    like: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    **settings: Any,
) -> Any:
    numbers = kernel, stride or kernel, dilation, padding
    if not are_floats(x) or not all(is_fixed(*each) for each in numbers):
        return NotImplemented
    kernel, stride, dilation, padding = ([int(number) for number in each] for each in numbers)
    with recorder.paused():
        shape = like().shape
    steps = Steps(stride, dilation, padding, padding, [0])
    return recorder.step(
        kind, [x], _new_image(recorder, shape, x.dtype), kernel=kernel, steps=steps, **settings
    )


def _max_pool(
    axes: int,
    recorder: Recorder,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Any:
    if x.dim() != axes + 2:
        return NotImplemented
    like = partial(getattr(aten, f"max_pool{axes}d"), x, kernel, stride, padding, dilation, ceil_mode)
    return _pool(
        "max_pool",
        recorder,
        x,
        like,
        kernel,
        stride,
        padding,
        dilation,
        ceil_mode=ceil_mode,
        counts_padding=False,
    )


def _average_pool(
    axes: int,
    recorder: Recorder,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: Any = None,
) -> Any:
    if x.dim() != axes + 2 or divisor is not None:
        return NotImplemented
    like = partial(getattr(aten, f"avg_pool{axes}d"), x, kernel, stride, padding, ceil_mode, counts_padding)
    return _pool(
        "average_pool",
        recorder,
        x,
        like,
        kernel,
        stride,
        padding,
        [1],
        ceil_mode=ceil_mode,
        counts_padding=counts_padding,
    )


for _axes in 2, 3:
    lowers(getattr(aten, f"max_pool{_axes}d").default)(partial(_max_pool, _axes))
    lowers(getattr(aten, f"avg_pool{_axes}d").default)(partial(_average_pool, _axes))


@lowers(aten.adaptive_avg_pool2d.default)
def _adaptive_pool(_recorder: Recorder, x: Tensor, shape: Any) -> Any:
    return (
        x.mean((-2, -1), keepdim=True)
        if is_fixed(*shape) and all(size == 1 for size in shape)
        else NotImplemented
    )
