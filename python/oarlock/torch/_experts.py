"""What transformers' stacks of experts become. They compute what its interface for experts lays down."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _operators as operators
from oarlock.torch._dense import Holder
from oarlock.torch._extension import original_class
from oarlock.torch._packing import Form

INTERFACE = "transformers.integrations.moe"
ACTIVATIONS = {
    ("torch.nn.modules.activation", "SiLU"): "silu",
    ("torch.nn.modules.activation", "ReLU"): "relu",
    ("transformers.activations", "SiLUActivation"): "silu",
    ("transformers.activations", "GELUActivation"): "gelu",
    ("transformers.activations", "GELUTanh"): "gelu_tanh",
}


def follows_the_interface(module: nn.Module) -> bool:
    home = getattr(original_class(module).forward, "__globals__", {}).get("__name__")
    return home == INTERFACE and "has_gate" in vars(module)


def _names(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


class Experts(Holder):
    @staticmethod
    def forms(module: Any) -> dict[str, Form]:
        return dict.fromkeys(_names(module), Form(None, module.is_transposed, module.num_experts))

    def forward(self, *inputs: Any, **named: Any) -> Any:
        y = self.run(*inputs) if len(inputs) == 3 and not named else None
        return super().forward(*inputs, **named) if y is None else y

    def run(self, x: Tensor, indices: Tensor, scores: Tensor) -> Tensor | None:
        """None where the original `forward` must run."""
        weights = self.packed_weights()
        first_bias, down_bias = (
            getattr(self, f"{name}_bias") if self.has_bias else None for name in _names(self)
        )
        if (
            weights is None
            or not operators.is_plain_inference(x, indices, scores, first_bias, down_bias)
            or not (x.dim() == indices.dim() == 2 and indices.shape == scores.shape)
            or any(each.dtype != x.dtype or each.dtype == torch.float64 for each in weights)
        ):
            return None
        first, down = weights
        if (activation := self._plain_gate()) and first.arithmetic == down.arithmetic:
            stacks = first.packed, first_bias, down.packed, down_bias, first.packed_layout, down.packed_layout
            run = operators.gated_experts if torch.compiler.is_compiling() else operators.run_gated_experts
            return run(x, indices, scores, *stacks, activation, first.arithmetic)
        multiply = operators.indexed_linear if torch.compiler.is_compiling() else operators.run_indexed_linear
        rows = multiply(x, indices, first.packed, first.packed_layout, first_bias, first.arithmetic).flatten(
            0, 1
        )
        rows = (self._apply_gate(rows) if self.has_gate else self.act_fn(rows)).unflatten(0, indices.shape)
        rows = multiply(rows, indices, down.packed, down.packed_layout, down_bias, down.arithmetic)
        if getattr(self, "has_post_expert_norm", False):
            rows = self._apply_post_expert_norm(rows.flatten(0, 1), indices.flatten()).view_as(rows)
        first_choice, *others = (rows * scores[..., None].float()).unbind(1)
        return sum(others, first_choice).to(x.dtype)

    def _plain_gate(self) -> str | None:
        """Its activation, if the experts are no more than `gated_experts` computes."""
        function = self._modules.get("act_fn")
        if (
            function is None
            or not self.has_gate
            or getattr(self, "has_post_expert_norm", False)
            or "_apply_gate" in self.__dict__
            or type(self)._apply_gate is not sys.modules[INTERFACE]._default_apply_gate
            or function._forward_hooks
            or function._forward_pre_hooks
        ):
            return None
        return ACTIVATIONS.get((type(function).__module__, type(function).__name__))
