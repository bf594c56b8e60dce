"""Oarlock's operations on tensors. Each is also a custom operator, for autograd, compile and export."""

import os
from typing import Any, Sequence  # noqa: UP035 PyTorch 2.6 makes schemas from this Sequence alone.

import torch
from torch import Tensor, get_num_threads
from torch.nn.functional import pad
from torch.utils.dlpack import from_dlpack, to_dlpack

from oarlock import _core
from oarlock._convolution import Steps
from oarlock._weights import Kernel
from oarlock.torch._kernels import has_channels_last, kernel_in, weight_shape

_core.torch_find_open_mp(os.fsencode(torch._C.__file__))

HALVES = (torch.bfloat16, torch.float16)
FLOATS = (torch.float32, *HALVES, torch.float64)
ORDINARY = (Tensor, torch.nn.Parameter, type(None))


def capsule(tensor: Tensor | None) -> object:
    if tensor is None:
        return None
    # A checkpoint that is mapped in place leaves its tensors at any address.
    return to_dlpack(tensor.clone() if tensor.is_neg() or tensor.data_ptr() % tensor.itemsize else tensor)


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def is_transformed() -> bool:
    """Whether forward gradients or `torch.func` are at work, which custom operators do not follow."""
    return bool(torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def is_plain_inference(*tensors: Tensor | None) -> bool:
    """Whether these are dense CPU tensors, with nothing at work that must follow PyTorch's own operators."""
    return not (
        any(each is not None and (not each.is_cpu or each.is_nested or each.is_sparse) for each in tensors)
        or needs_gradient(*tensors)
        or is_transformed()
        or torch.is_autocast_enabled("cpu")
        or (is_watched(*tensors) and not torch.compiler.is_compiling())
    )


def is_exporting() -> bool:
    return bool(torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling())


def is_watched(*tensors: Tensor | None) -> bool:
    """Whether something must see each operator: a compiler, a tracer, a mode or a Tensor subclass."""
    if torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return True
    for each in tensors:  # noqa: SIM110 A generator costs more than the rest of this function.
        if type(each) not in ORDINARY:
            return True
    return False


def act(kind: str, *operands: Tensor | None, **settings: Any) -> None:
    """Runs one of the steps of python/extension/torch/actions.cpp, on its inputs and then its outputs."""
    _core.torch_act(get_num_threads(), kind, settings, [capsule(each) for each in operands])


def shared(weight: _core.Weight) -> tuple[Tensor, list[int]]:
    """A packed weight as its bytes and the numbers of its layout, which is all that an operator can take."""
    data, layout = _core.torch_share_weight(weight)
    with torch.inference_mode(False):
        return from_dlpack(data), layout


def borrowed(packed: Tensor, layout: Sequence[int]) -> _core.Weight:
    return _core.torch_borrow_weight(to_dlpack(packed), layout)


def run_linear(
    x: Tensor, packed: Tensor, layout: Sequence[int], bias: Tensor | None, arithmetic: str
) -> Tensor:
    # Slicing a torch.Size and passing a tuple would each cost more than a small layer.
    y = x.new_empty(*tuple(x.shape)[:-1], layout[1])
    _core.torch_linear(
        get_num_threads(), capsule(x), borrowed(packed, layout), capsule(bias), arithmetic, to_dlpack(y)
    )
    return y


def run_convolution(
    x: Tensor,
    packed: Tensor,
    layout: Sequence[int],
    bias: Tensor | None,
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    end_padding: Sequence[int],
    output_padding: Sequence[int],
    arithmetic: str,
    channels_last: bool,
) -> Tensor:
    weight, steps = borrowed(packed, layout), (stride, dilation, padding, end_padding, output_padding)
    y = _image_like(x, _core.torch_convolution_shape(x.shape, weight, steps), channels_last)
    _core.torch_convolution(
        get_num_threads(), capsule(x), weight, capsule(bias), steps, arithmetic, to_dlpack(y)
    )
    return y


def run_max_pool(x: Tensor, kernel: Sequence[int], steps: Steps, ceil_mode: bool) -> Tensor:
    y = _image_like(x, _core.torch_pool_shape(x.shape, kernel, steps, ceil_mode))
    act("max_pool", x, y, kernel=kernel, steps=steps, ceil_mode=ceil_mode, counts_padding=False)
    return y


def _image_like(x: Tensor, shape: Sequence[int], channels_last: bool = False) -> Tensor:
    """Channels are last only where PyTorch would leave them so, as a model may `view` the result."""
    if not (channels_last or has_channels_last(x)):
        return x.new_empty(shape)
    order = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=order)


def _like_convolution(
    x: Tensor, _packed: Tensor, layout: Sequence[int], _bias: object, *options: Any
) -> Tensor:
    *steps, _arithmetic, channels_last = options
    kernel = kernel_in(layout)
    assert kernel
    return convolved_like(x, kernel, layout[1], steps, channels_last)


def convolved_like(
    x: Tensor, kernel: Kernel, outputs: int, steps: Sequence[Sequence[int]], channels_last: bool = False
) -> Tensor:
    shape = [x.shape[0], outputs]
    for axis, taps in enumerate(kernel.shape):
        stride, dilation, before, after, more = (each[axis % len(each)] for each in steps)
        length, reach = x.shape[2 + axis], (taps - 1) * dilation
        if kernel.transposed:
            shape.append((length - 1) * stride + reach + 1 + more - before - after)
        else:
            shape.append((before + length + after - reach - 1) // stride + 1)
    return _image_like(x, shape, channels_last)


def run_gather(packed: Tensor, layout: Sequence[int], ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    """The rows with these ids, or the whole weight."""
    weight = borrowed(packed, layout)
    rows = _like_rows(packed, layout, ids, torch.float64 if weight.storage == "f64" else torch.float32)
    flat, out = (None, rows) if ids is None else (ids.reshape(-1).long(), rows.view(-1, layout[2]))
    _core.torch_gather(get_num_threads(), weight, capsule(flat), to_dlpack(out))
    return rows.to(dtype)


def _like_rows(packed: Tensor, layout: Sequence[int], ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    shape = weight_shape(kernel_in(layout), *layout[1:3]) if ids is None else (*ids.shape, layout[2])
    return packed.new_empty(shape, dtype=dtype)


def run_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centres: bool) -> Tensor:
    y = x.new_empty(x.shape)
    _core.torch_norm(
        get_num_threads(), centres, capsule(x), capsule(weight), capsule(bias), eps, to_dlpack(y)
    )
    return y


def run_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    arithmetic: str = "full",
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """From operands [batch, heads, tokens, size], a result [batch, tokens, heads, size]."""
    out = _like_attention(q, k, v)
    act(
        "attention",
        q,
        k,
        v,
        mask,
        sinks,
        out,
        causal=causal,
        scale=scale,
        softcap=softcap,
        arithmetic=arithmetic,
    )
    return out


def _like_attention(q: Tensor, _k: Tensor, v: Tensor, *_options: object) -> Tensor:
    return q.new_empty((q.shape[0], q.shape[2], q.shape[1], v.shape[3]))


def run_indexed_linear(
    x: Tensor, indices: Tensor, stack: Tensor, layout: Sequence[int], bias: Tensor | None, arithmetic: str
) -> Tensor:
    y = _like_indexed(x, indices, stack, layout)
    act("indexed_linear", x, indices, stack, bias, y, layout=layout, arithmetic=arithmetic)
    return y


def _like_indexed(
    x: Tensor, indices: Tensor, _stack: Tensor, layout: Sequence[int], *_others: object
) -> Tensor:
    return x.new_empty((*indices.shape, layout[1]))


def run_gated_experts(
    x: Tensor,
    indices: Tensor,
    scores: Tensor,
    gate_up: Tensor,
    gate_up_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None,
    gate_up_layout: Sequence[int],
    down_layout: Sequence[int],
    activation: str,
    arithmetic: str,
) -> Tensor:
    y = x.new_empty((x.shape[0], down_layout[1]))
    operands = x, indices, scores, gate_up, gate_up_bias, down, down_bias, y
    layouts = {"gate_up_layout": gate_up_layout, "down_layout": down_layout}
    act("gated_experts", *operands, **layouts, activation=activation, arithmetic=arithmetic)
    return y


@torch.library.custom_op("oarlock::linear_transposed", mutates_args=(), device_types="cpu")
def linear_transposed(dy: Tensor, packed: Tensor, layout: Sequence[int]) -> Tensor:
    wide = dy.to(torch.promote_types(dy.dtype, torch.float32))
    dx = wide.new_empty((*dy.shape[:-1], layout[2]))
    _core.torch_transposed(get_num_threads(), capsule(wide), borrowed(packed, layout), to_dlpack(dx))
    return dx.to(dy.dtype)


linear = torch.library.custom_op("oarlock::linear", run_linear, mutates_args=(), device_types="cpu")
convolution = torch.library.custom_op(
    "oarlock::convolution", run_convolution, mutates_args=(), device_types="cpu"
)
gather_rows = torch.library.custom_op("oarlock::gather_rows", run_gather, mutates_args=(), device_types="cpu")
norm = torch.library.custom_op("oarlock::norm", run_norm, mutates_args=(), device_types="cpu")
attention = torch.library.custom_op("oarlock::attention", run_attention, mutates_args=(), device_types="cpu")
indexed_linear = torch.library.custom_op(
    "oarlock::indexed_linear", run_indexed_linear, mutates_args=(), device_types="cpu"
)
gated_experts = torch.library.custom_op(
    "oarlock::gated_experts", run_gated_experts, mutates_args=(), device_types="cpu"
)

linear.register_fake(lambda x, packed, layout, *_: x.new_empty((*x.shape[:-1], layout[1])))
linear_transposed.register_fake(lambda dy, packed, layout: dy.new_empty((*dy.shape[:-1], layout[2])))
gather_rows.register_fake(_like_rows)
convolution.register_fake(_like_convolution)
norm.register_fake(lambda x, *_: x.new_empty(x.shape))
attention.register_fake(_like_attention)
indexed_linear.register_fake(_like_indexed)
gated_experts.register_fake(lambda x, *others: x.new_empty((x.shape[0], others[7][1])))


def _keep_weight(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.layout = inputs[2]
    ctx.has_bias = len(inputs) > 3 and inputs[3] is not None


def _linear_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    dx = linear_transposed(dy, *ctx.saved_tensors, ctx.layout) if ctx.needs_input_grad[0] else None
    return dx, None, None, dy.reshape(-1, dy.shape[-1]).sum(0) if ctx.has_bias else None, None


def _transposed_backward(ctx: Any, ddx: Tensor) -> tuple[Tensor | None, ...]:
    return linear(ddx, *ctx.saved_tensors, ctx.layout, None, "full"), None, None


def _keep_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, packed, ctx.layout, _, *ctx.steps, _, _ = inputs
    ctx.save_for_backward(x, packed)


def _convolution_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x, packed), kernel = ctx.saved_tensors, kernel_in(ctx.layout)
    assert kernel
    weight = gather_rows(packed, ctx.layout, None, x.dtype)
    stride, dilation, before, after, more = ([*each] * (len(kernel.shape) // len(each)) for each in ctx.steps)
    # PyTorch pads both ends alike.
    uneven = [
        side for first, last in zip(before[::-1], after[::-1], strict=True) for side in (0, last - first)
    ]
    options = stride, before, dilation, kernel.transposed, more, kernel.groups
    wanted = ctx.needs_input_grad[0], False, ctx.needs_input_grad[3]
    dx, _, of_bias = torch.ops.aten.convolution_backward(
        dy, pad(x, uneven), weight, ctx.layout[1:2], *options, wanted
    )
    return None if dx is None else pad(dx, [-side for side in uneven]), None, None, of_bias, *[None] * 7


convolution.register_autograd(_convolution_backward, setup_context=_keep_operands)
linear.register_autograd(_linear_backward, setup_context=_keep_weight)
linear_transposed.register_autograd(_transposed_backward, setup_context=_keep_weight)
