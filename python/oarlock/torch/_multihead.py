"""What `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` become, as they read weights directly."""

from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _operators as operators
from oarlock.torch._attention import arithmetic_of_attention, attend
from oarlock.torch._dense import Holder, widened
from oarlock.torch._extension import Extension, has_own_forward, is_patched, original_class
from oarlock.torch._packing import Form
from oarlock.torch._tensors import PackedTensor, is_packed_matrix, linear


def _as_addend(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return (
        mask
        if mask.is_floating_point()
        else torch.zeros_like(mask, dtype=dtype).masked_fill(mask, -torch.inf)
    )


class MultiheadAttention(Holder):
    @staticmethod
    def forms(module: Any) -> dict[str, Form]:
        if module._qkv_same_embed_dim:
            return {"in_proj_weight": Form(parts=3, is_joined=True)}
        return dict.fromkeys(("q_proj_weight", "k_proj_weight", "v_proj_weight"), Form())

    @staticmethod
    def obstacle(module: Any) -> str | None:
        return "it adds keys of its own" if module.bias_k is not None or module.add_zero_attn else None

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> Any:
        query, key, value, key_padding_mask, attn_mask = (
            widened(self.out_proj.weight, each) for each in (query, key, value, key_padding_mask, attn_mask)
        )
        weights, inputs, last = self.packed_weights(), [query, key, value], self.out_proj
        tensors = *inputs, key_padding_mask, attn_mask, self.in_proj_bias, last.bias
        if (
            weights is not None
            and operators.is_plain_inference(*tensors)
            and not (
                operators.needs_gradient(last.weight)
                or self.obstacle(self)
                or (self.training and self.dropout)
            )
            and all(
                each.dim() == query.dim() and each.dtype == weights[0].dtype != torch.float64
                for each in inputs
            )
            and query.dim() in (2, 3)
            and not (is_causal and attn_mask is None)
        ):
            padding = key_padding_mask
            if query.dim() == 2:
                inputs, padding = [each[None] for each in inputs], None if padding is None else padding[None]
            elif not self.batch_first:
                inputs = [each.transpose(0, 1) for each in inputs]
            if self._fits(inputs, padding, attn_mask):
                is_causal = is_causal and padding is None and inputs[0].shape[1] == inputs[1].shape[1]
                y, shares = self._attend(weights, inputs, padding, attn_mask, is_causal, need_weights)
                shares = shares.mean(1) if shares is not None and average_attn_weights else shares
                if query.dim() == 2:
                    return self._project(y[0]), None if shares is None else shares[0]
                return self._project(y if self.batch_first else y.transpose(0, 1)), shares
        return super().forward(
            query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        )

    def _fits(self, inputs: list[Tensor], padding: Tensor | None, mask: Tensor | None) -> bool:
        """PyTorch has the right words for what does not."""
        query, key, value = inputs
        (batch, queries), keys = query.shape[:2], key.shape[1]
        return (
            key.shape[:2] == value.shape[:2] == (batch, keys)
            and (query.shape[2], key.shape[2], value.shape[2]) == (self.embed_dim, self.kdim, self.vdim)
            and (padding is None or padding.shape == (batch, keys))
            and (mask is None or mask.shape == (batch * self.num_heads, queries, keys)[-max(mask.dim(), 2) :])
            and all(each is None or each.dtype in (torch.bool, query.dtype) for each in (padding, mask))
        )

    def _attend(
        self,
        weights: list[PackedTensor],
        inputs: list[Tensor],
        padding: Tensor | None,
        mask: Tensor | None,
        is_causal: bool,
        need_weights: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """On inputs [batch, tokens, width]. A mask of bools is true where a key is hidden."""
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        q, k, v = (
            (linear(x, weights[0], biases[i], i) if len(weights) == 1 else linear(x, weights[i], biases[i]))
            .unflatten(2, (self.num_heads, self.head_dim))
            .transpose(1, 2)
            for i, x in enumerate(inputs)
        )
        if mask is not None and mask.dim() == 3:
            mask = mask.unflatten(0, q.shape[:2])
        if padding is not None:
            padding = padding[:, None, None]
            mask = padding if mask is None else _as_addend(mask, q.dtype) + _as_addend(padding, q.dtype)
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.mT
            shares = (scores if mask is None else scores + _as_addend(mask, q.dtype)).softmax(-1)
            return (shares @ v).transpose(1, 2).flatten(2), shares
        seen = None if mask is None or is_causal else mask if mask.is_floating_point() else ~mask
        return attend(q, k, v, seen, is_causal, None, arithmetic_of_attention(weights[0].arithmetic)).flatten(
            2
        ), None

    def _project(self, x: Tensor) -> Tensor:
        """As in PyTorch, `out_proj` lends its weight and is never called."""
        weight, bias = self.out_proj.weight, self.out_proj.bias
        if is_packed_matrix(weight) and not weight.inputs_first:
            return linear(x, weight, bias)
        return nn.functional.linear(x, weight, bias)


class EncoderLayer(Extension):
    """It calls its modules, as PyTorch's own does whenever its fused kernel cannot be used."""

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        if is_patched(self) or (src.is_nested and not (src_mask is None and src_key_padding_mask is None)):
            return super().forward(src, src_mask, src_key_padding_mask, is_causal)
        if src.is_nested:  # From `nn.TransformerEncoder`, which takes the padding out.
            lengths, padded = torch.tensor([len(each) for each in src.unbind()]), src.to_padded_tensor(0.0)
            is_real = torch.arange(padded.shape[1]) < lengths[:, None]
            return torch._nested_tensor_from_mask(
                self._run(padded, None, ~is_real, is_causal), is_real, False
            )
        return self._run(src, src_mask, src_key_padding_mask, is_causal)

    def _run(self, x: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool) -> Tensor:
        if self.norm_first:
            x = x + self._sa_block(self.norm1(x), mask, padding, is_causal)
            return x + self._ff_block(self.norm2(x))
        x = self.norm1(x + self._sa_block(x, mask, padding, is_causal))
        return self.norm2(x + self._ff_block(x))


def is_plain_encoder_layer(module: nn.Module) -> bool:
    return original_class(module) is nn.TransformerEncoderLayer and has_own_forward(module)


def replace_encoder_layer(module: nn.Module) -> None:
    if is_plain_encoder_layer(module):
        EncoderLayer.extend(module)
