"""The classes that pickles from release 0.2 name. Each module turns into today's as it is read."""

from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _norms
from oarlock.torch._attention import register_pickled_name
from oarlock.torch._convert import adopt
from oarlock.torch._source import Source, Traits
from oarlock.torch._tensors import packed_parameter


class _Packed(nn.Module):
    def original(self) -> Any:
        raise NotImplementedError

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        fields: Any = vars(self)
        packed = self._buffers.pop("packed")
        self._non_persistent_buffers_set.discard("packed")
        fields.pop("tied", None)
        dtype, arithmetic, is_exact = map(fields.pop, ("weight_dtype", "arithmetic", "is_exact"))
        traits = Traits(dtype, arithmetic, is_exact, isinstance(self, PackedConv1D))
        # Tied modules have one tensor of bytes, which leads the second to the first's weight.
        weight = getattr(packed, "weight", None)
        layout = fields.pop("layout")
        if weight is None:
            weight = packed_parameter(Source(packed.detach(), layout, traits), requires_grad=False)
            packed.weight = weight
        fields["_parameters"] = {"weight": weight, **self._parameters}
        self.__class__ = self.original()
        adopt([self], weight.source)
        register_pickled_name()


class PackedLinear(_Packed):
    def original(self) -> Any:
        return nn.Linear


class PackedEmbedding(_Packed):
    def original(self) -> Any:
        return nn.Embedding


class PackedConv1D(_Packed):
    def original(self) -> Any:
        from transformers import Conv1D

        return Conv1D


class LayerNorm(nn.LayerNorm):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__class__ = nn.LayerNorm
        _norms.LayerNorm.extend(self)


class RmsNorm(nn.Module):
    """The pickle does not say which class it first had."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _norms.RmsNorm.extend(self)

    def forward(self, hidden_states: Tensor) -> Tensor:
        wide = hidden_states.to(torch.promote_types(hidden_states.dtype, torch.float32))
        scaled = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + _norms.eps_of(self))
        return self.weight * scaled.to(self.weight.dtype)
