"""Oarlock's attention, as one of the implementations that transformers can choose."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _operators as operators

NAME = "oarlock"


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
) -> tuple[Tensor, None]:
    """Follows transformers' "sdpa", and leaves to it whatever else is asked."""
    bias, mask = options.get("position_bias"), attention_mask
    is_compiling = torch.compiler.is_compiling()
    if (
        dropout
        or options.get("softcap") is not None
        or query.dtype == torch.float64
        or not query.is_cpu
        or operators.needs_gradient(query, key, value, mask, bias)
        or (operators.is_watched(query) and not is_compiling)
    ):
        sdpa = sys.modules["transformers.integrations.sdpa_attention"].sdpa_attention_forward
        return sdpa(
            module, query, key, value, mask, dropout=dropout, scaling=scaling, is_causal=is_causal, **options
        )

    tokens = query.shape[2]
    causal = bool(
        mask is None
        and (getattr(module, "is_causal", True) if is_causal is None else is_causal)
        and tokens > 1
    )
    if causal and key.shape[2] > tokens:  # The rest of a static cache is still empty.
        key, value = key[:, :, :tokens], value[:, :, :tokens]
    if mask is not None:
        mask = mask[..., : key.shape[2]]
    if bias is not None:
        bias = bias[..., : key.shape[2]]
        mask = (
            bias
            if mask is None
            else bias.where(mask, -torch.inf)
            if mask.dtype == torch.bool
            else bias + mask
        )
    return (operators.attention if is_compiling else operators.run_attention)(
        query, key, value, mask, causal, scaling
    ), None


def register_attention() -> bool:
    """Returns whether transformers is in use, and new enough."""
    if "transformers.masking_utils" not in sys.modules:
        return False
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    AttentionInterface.register(NAME, _attend)
    # Without a function for masks, it would be passed none.
    AttentionMaskInterface.register(NAME, sdpa_mask)
    return True


def switch_attention(module: nn.Module) -> str | None:
    """For one of transformers' models, returns what became of its attention."""
    if not hasattr(module, "_can_set_attn_implementation") or not register_attention():
        return None
    chosen = module.config._attn_implementation
    if chosen not in ("sdpa", NAME) or not module._can_set_attn_implementation():
        return (
            f"left: its attention is {chosen!r}, and only 'sdpa' through transformers' interface is replaced"
        )
    module.config._attn_implementation_internal = NAME
    return "Oarlock's attention"
