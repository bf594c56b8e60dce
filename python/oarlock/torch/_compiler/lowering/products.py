"""Layers, experts, attention and other products."""

from typing import Any

import torch
from torch import Tensor

from oarlock.torch._attention import arithmetic_of_attention
from oarlock.torch._compiler.lowering.operands import are_floats, aten, contiguous, is_fixed, ours
from oarlock.torch._compiler.recorder import Recorder, lowers

# A weight that is not packed is packed on each call. For one row, a larger one would take too long.
MOST_ELEMENTS_TO_PACK = 1 << 21


@lowers(ours.linear.default)
def _packed_linear(
    recorder: Recorder, x: Tensor, packed: Tensor, layout: Any, bias: Any, arithmetic: str
) -> Any:
    if not are_floats(x, bias):
        return NotImplemented
    recorder.arithmetic = arithmetic
    y = recorder.new((*x.shape[:-1], layout[1]), x.dtype)
    return recorder.step(
        "linear", [x, packed, bias], y, layout=list(layout), arithmetic=arithmetic, activation="none"
    )


@lowers(aten.linear.default)
def _linear(recorder: Recorder, x: Tensor, weight: Tensor, bias: Any = None) -> Any:
    if (
        not are_floats(x, weight, bias)
        or weight.dim() != 2
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        return NotImplemented
    if is_fixed(weight.numel()) and weight.numel() > MOST_ELEMENTS_TO_PACK:
        return NotImplemented
    y = recorder.new((*x.shape[:-1], weight.shape[0]), x.dtype)
    return recorder.step("linear", [x, weight, bias], y, layout=None, arithmetic="full", activation="none")


@lowers(aten.mm.default)
def _product(recorder: Recorder, a: Tensor, b: Tensor) -> Any:
    return _linear(recorder, a, b.T)


@lowers(aten.mv.default)
def _product_with_vector(recorder: Recorder, a: Tensor, vector: Tensor) -> Any:
    y = _linear(recorder, a, vector[None])
    return y if y is NotImplemented else y[:, 0]


@lowers(aten.bmm.default)
def _products(recorder: Recorder, a: Tensor, b: Tensor) -> Any:
    if not are_floats(a, b):
        return NotImplemented
    if is_fixed(a.shape[2]) and a.shape[2] == 1:
        return a * b
    return recorder.step(
        "batched_linear", [contiguous(a), b.mT], recorder.new((*a.shape[:2], b.shape[2]), a.dtype)
    )


@lowers(aten.addmm.default, aten.baddbmm.default)
def _product_and_sum(
    recorder: Recorder, addend: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Any:
    y = (_product if a.dim() == 2 else _products)(recorder, a, b) if is_fixed(beta, alpha) else NotImplemented
    if y is NotImplemented:
        return y
    y = y if alpha == 1 else y * alpha
    return y if beta == 0 else torch.add(y, addend, alpha=beta)


@lowers(ours.gather_rows.default)
def _gather_rows(recorder: Recorder, packed: Tensor, layout: Any, ids: Any, dtype: torch.dtype) -> Any:
    if ids is None or dtype == torch.float64:
        return NotImplemented
    flat = contiguous(ids).view(-1).long()
    rows = recorder.step(
        "gather", [packed, flat], recorder.new((flat.shape[0], layout[2]), dtype), layout=list(layout)
    )
    return rows.view(*ids.shape, layout[2])


@lowers(ours.indexed_linear.default)
def _indexed_linear(
    recorder: Recorder, x: Tensor, indices: Tensor, stack: Tensor, layout: Any, bias: Any, arithmetic: str
) -> Any:
    y = recorder.new((*indices.shape, layout[1]), x.dtype)
    return recorder.step(
        "indexed_linear", [x, indices, stack, bias], y, layout=list(layout), arithmetic=arithmetic
    )


@lowers(ours.gated_experts.default)
def _gated_experts(recorder: Recorder, x: Tensor, *others: Any) -> Any:
    *operands, gate_up_layout, down_layout, activation, arithmetic = others
    layouts = {"gate_up_layout": list(gate_up_layout), "down_layout": list(down_layout)}
    y = recorder.new((x.shape[0], down_layout[1]), x.dtype)
    return recorder.step(
        "gated_experts", [x, *operands], y, **layouts, activation=activation, arithmetic=arithmetic
    )


@lowers(ours.attention.default)
def _attention(
    recorder: Recorder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    causal: bool,
    scale: Any,
    arithmetic: str = "full",
    softcap: Any = None,
    sinks: Any = None,
) -> Any:
    y = recorder.new((q.shape[0], q.shape[2], q.shape[1], v.shape[3]), q.dtype)
    scale, softcap = (None if each is None else float(each) for each in (scale, softcap))
    return recorder.step(
        "attention",
        [q, k, v, mask, sinks],
        y,
        causal=bool(causal),
        scale=scale,
        softcap=softcap,
        arithmetic=arithmetic,
    )


@lowers(aten.scaled_dot_product_attention.default)
def _scaled_dot_product_attention(
    recorder: Recorder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout or not are_floats(q, k, v) or not q.dim() == k.dim() == v.dim() or q.dim() not in (3, 4):
        return NotImplemented
    if q.dim() == 3:
        y = _scaled_dot_product_attention(
            recorder, q[None], k[None], v[None], mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa
        )
        return y if y is NotImplemented else y[0]
    if k.shape[:3] != v.shape[:3] or q.shape[0] != k.shape[0] or q.shape[1] % k.shape[1] != 0:
        return NotImplemented
    if is_causal and k.shape[2] != q.shape[2]:  # PyTorch aligns the first query with the first key.
        if k.shape[2] < q.shape[2]:
            return NotImplemented
        k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
        mask = None if mask is None else mask[..., : q.shape[2]]
    return _attention(
        recorder, q, k, v, mask, is_causal, scale, arithmetic_of_attention(recorder.arithmetic)
    ).transpose(1, 2)
