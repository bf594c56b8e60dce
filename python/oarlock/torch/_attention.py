"""Oarlock's attention under transformers. Models branch on the name "sdpa", so it runs under that name."""

import sys
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _operators as operators

MARK = "_oarlock_attention"
EAGER_MARK = "_oarlock_eager_attention"
# What the configuration in a pickle from release 0.2 asks for.
PICKLED_NAME = "oarlock"


class Mark:
    """On a module whose attention is ours. All other models in the process keep PyTorch's."""

    def __init__(self, arithmetic: str = "full") -> None:
        from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

        self.arithmetic = arithmetic
        if ALL_ATTENTION_FUNCTIONS["sdpa"] is _stock():
            ALL_ATTENTION_FUNCTIONS.register("sdpa", _attend)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, (self.arithmetic,)  # It may be read in another process.


def _stock() -> Any:
    return sys.modules["transformers.integrations.sdpa_attention"].sdpa_attention_forward


def is_usual(query: Tensor, key: Tensor, value: Tensor, *masks: Tensor | None) -> bool:
    """Whether the operands are ones that we take, with nothing that must follow PyTorch's own operators."""
    if not query.dtype == key.dtype == value.dtype != torch.float64:
        return False
    if not (query.dim() == key.dim() == 4 and key.shape[:3] == value.shape[:3] and key.numel() > 0):
        return False
    if key.shape[0] != query.shape[0] != 1 or query.shape[1] % key.shape[1] != 0:
        return False
    return operators.is_plain_inference(query, key, value, *masks)


def arithmetic_of_attention(of_layers: str) -> str:
    return "int16" if of_layers in ("int16", "int8") else "full"


def attend(*operands: Any) -> Tensor:
    return (operators.attention if torch.compiler.is_compiling() else operators.run_attention)(*operands)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> Any:
    """Follows transformers' "sdpa", and leaves to it whatever else is asked."""
    bias, mask = options.get("position_bias"), attention_mask
    if (
        (mark := getattr(module, MARK, None)) is not None
        and not dropout
        and options.get("softcap") is None
        and is_usual(query, key, value, mask, bias)
    ):
        wants_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        causal = bool(mask is None and wants_causal and query.shape[2] > 1)
        # With fewer keys than queries, PyTorch aligns a causal mask otherwise.
        if not causal or key.shape[2] >= query.shape[2]:
            return _run(query, key, value, mask, bias, causal, scaling, mark.arithmetic), None
    return _stock()(
        module, query, key, value, mask, dropout=dropout, scaling=scaling, is_causal=is_causal, **options
    )


def _run(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    causal: bool,
    scale: float | None,
    arithmetic: str,
) -> Tensor:
    tokens = query.shape[2]
    if causal and key.shape[2] > tokens:  # The rest of a static cache is still empty.
        key, value = key[:, :, :tokens], value[:, :, :tokens]
    if query.shape[0] != key.shape[0]:
        query = query.expand(key.shape[0], -1, -1, -1)
    if mask is not None:
        mask = mask[..., : key.shape[2]]
    if bias is not None:
        bias = bias[..., : key.shape[2]]
        if mask is None:
            mask = bias
        else:
            mask = bias.where(mask, torch.finfo(bias.dtype).min) if mask.dtype == torch.bool else bias + mask
    return attend(query, key, value, mask, causal, scale, arithmetic)


def _is_from_transformers(module: nn.Module) -> bool:
    return hasattr(module, "_can_set_attn_implementation")


def switch_attention(model: nn.Module, in_int16: Container[nn.Module]) -> None:
    if not _is_from_transformers(model):
        return
    for module in model.modules():
        if "config" in vars(module):
            vars(module)[MARK] = Mark("int16" if module in in_int16 else "full")
            if getattr(module.config, "_attn_implementation", None) == PICKLED_NAME:
                module.config._attn_implementation_internal = "sdpa"


def attends_in_int16(module: nn.Module) -> bool:
    return MARK in vars(module) and vars(module)[MARK].arithmetic == "int16"


def attention_outcome(module: nn.Module) -> str | None:
    if MARK not in vars(module) or not _is_from_transformers(module):
        return None
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

    chosen = module.config._attn_implementation
    if not module._can_set_attn_implementation():
        return "left: it has no attention that goes through transformers' interface"
    if ALL_ATTENTION_FUNCTIONS.get(chosen) is _attend:
        return "Oarlock's attention"
    if chosen == "eager" and any(EAGER_MARK in vars(each) for each in module.modules()):
        return "Oarlock's attention"
    return f"left: its attention is {chosen!r}, and only transformers' own 'sdpa' is replaced"


def register_pickled_name() -> None:
    if "transformers.masking_utils" in sys.modules:
        from transformers import AttentionInterface, AttentionMaskInterface
        from transformers.masking_utils import sdpa_mask

        AttentionInterface.register(PICKLED_NAME, _attend_as_pickled)
        AttentionMaskInterface.register(PICKLED_NAME, sdpa_mask)


def _attend_as_pickled(module: nn.Module, *operands: Any, **options: Any) -> Any:
    if MARK not in vars(module):
        vars(module)[MARK] = Mark()
    return _attend(module, *operands, **options)
