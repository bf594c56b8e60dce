"""What dense layers and their tied embeddings become."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch import _operators as operators
from oarlock.torch._extension import Extension, is_patched
from oarlock.torch._kernels import has_channels_last
from oarlock.torch._operators import HALVES
from oarlock.torch._packing import Form
from oarlock.torch._source import Source
from oarlock.torch._tensors import (
    PackedTensor,
    become,
    fits_as_bias,
    is_packed_matrix,
    linear,
    packed_parameter,
)


def sources_of(module: nn.Module) -> dict[str, Source]:
    return {name: each.source for name, each in module._parameters.items() if type(each) is PackedTensor}


def _metadata_key(name: str) -> str:
    return "packed" if name == "weight" else f"packed {name}"


class Holder(Extension):
    """A module whose weights are packed, until the user gives it others."""

    @staticmethod
    def forms(module: nn.Module) -> dict[str, Form]:
        """The parameters to pack, by name."""
        return {"weight": Form()}

    @staticmethod
    def obstacle(module: nn.Module) -> str | None:
        """Why this module of the right class cannot be taken."""
        return None

    def packed_weights(self) -> list[PackedTensor] | None:
        """Those of `forms`, up to date, or None if the original `forward` must run."""
        weights: list[Any] = []
        for name, form in self.forms(self).items():
            weight = self._parameters.get(name)
            if type(weight) is not PackedTensor or weight.form != form:
                return None
            if not torch.compiler.is_compiling():
                weight.source.settle()
            weights.append(weight)
        return None if is_patched(self) or operators.needs_gradient(*weights) else weights

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
        packed = {name: each for name, each in self._parameters.items() if type(each) is PackedTensor}
        for weight in packed.values():
            _apply_to(weight, fn)
        self._parameters.update(dict.fromkeys(packed))
        try:
            return super()._apply(fn, recurse)
        finally:
            self._parameters.update(packed)

    def state_dict(
        self, *arguments: Any, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> Any:
        state = super().state_dict(*arguments, destination=destination, prefix=prefix, keep_vars=keep_vars)
        metadata = getattr(state, "_metadata", {}).get(prefix[:-1])
        for name, source in sources_of(self).items():
            if metadata is not None and source.is_rounded:
                # Rounding the dense values again might not give the same ones.
                source.settle()
                metadata[_metadata_key(name)] = source.packed, list(source.layout)
        return state

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Writers of files need tensors with memory."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, each in self._parameters.items():
            if type(each) is PackedTensor and not keep_vars:
                destination[prefix + name] = each.data

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *others: Any) -> None:
        for name, weight in self._parameters.items():
            if (
                type(weight) is PackedTensor
                and weight.is_whole()
                and isinstance(given := state.get(prefix + name), Tensor)
                and given.shape == weight.shape
                and not metadata.get("assign_to_params_buffers")
            ):
                weight.source.load(given.detach().to("cpu", weight.dtype), metadata.get(_metadata_key(name)))
                state[prefix + name] = weight
        super()._load_from_state_dict(state, prefix, metadata, *others)

    def operands(self, x: Tensor, weight: Tensor, *others: Tensor) -> tuple[Tensor, Tensor | None] | None:
        """x and the bias as autocast leaves them, or None if the call is not a plain one."""
        bias = self.bias
        if (
            is_patched(self)
            or not isinstance(x, Tensor)
            or operators.is_transformed()
            or (not torch.compiler.is_compiling() and torch._C._is_torch_function_mode_enabled())
            or (operators.needs_gradient(x, weight, bias, *others) and not operators.is_exporting())
        ):
            return None
        if (
            torch.is_autocast_enabled("cpu")
            and x.is_floating_point()
            and torch.float64 not in (x.dtype, weight.dtype)
        ):
            dtype = torch.get_autocast_dtype("cpu")
            x, bias = x.to(dtype), None if bias is None else bias.to(dtype)
        elif x.dtype != weight.dtype and (x := widened(weight, x)).dtype != weight.dtype:
            return None
        return (
            None if x.is_nested or x.is_sparse or (bias is not None and bias.dtype != x.dtype) else (x, bias)
        )

    def extra_repr(self) -> str:
        source = next(iter(sources_of(self).values()), None)
        packing = (
            f", storage={source.weight().storage}, arithmetic={source.traits.arithmetic}" if source else ""
        )
        return f"{super().extra_repr()}{packing}"


def widened(weight: Any, x: Any) -> Any:
    """Under int16 a model in bf16 or f16 became f32, and its callers may still pass what it took."""
    is_narrow = isinstance(x, Tensor) and x.dtype in HALVES and type(weight) is PackedTensor
    return x.float() if is_narrow and weight.dtype == torch.float32 and weight.arithmetic == "int16" else x


def is_left_to_the_graph(x: Any) -> bool:
    """Dynamo guards all that it traces, on every call. The original `forward` reaches the same operator."""
    return bool(
        torch.compiler.is_dynamo_compiling()
        and not torch.is_autocast_enabled("cpu")
        and x.dtype not in HALVES
    )


def _apply_to(weight: PackedTensor, change: Callable[[Tensor], Tensor]) -> None:
    """Learns from a small tensor what `Module.to` and its like want, so that nothing is unpacked for it."""
    probe = torch.zeros((2,) * weight.dim(), dtype=weight.dtype, device="cpu")
    wanted = change(probe.movedim(-1, 1) if weight.has_channels_last else probe)
    if not wanted.is_cpu or not wanted.is_floating_point():
        raise RuntimeError(
            f"a packed layer cannot become {wanted.dtype} on {wanted.device}; do that before convert"
        )
    weight.source.traits = weight.source.traits._replace(has_channels_last=has_channels_last(wanted))
    if wanted.dtype == torch.float64 and weight.source.kernel:  # There are no such kernels.
        become(weight, nn.Parameter(weight.plain().double(), weight.requires_grad))
    elif wanted.dtype != weight.dtype:
        source = weight.source.cast(wanted.dtype)
        become(weight, packed_parameter(source, weight.requires_grad, weight.is_flipped))
    if wanted.is_shared():
        weight.share_memory_()


class Layer(Holder):
    inputs_first = False

    def run(self, x: Tensor) -> Tensor | None:
        """None where the original `forward` must run, which still multiplies by the packed bytes."""
        weight = self._parameters.get("weight")
        if not is_packed_matrix(weight) or weight.inputs_first != self.inputs_first:
            return None
        if (operands := self.operands(x, weight)) is None:
            return None
        x, bias = operands
        return (
            linear(x, weight, bias)
            if bias is None or fits_as_bias(bias, x, weight.packed_layout[1])
            else None
        )


class Linear(Layer):
    def forward(self, input: Tensor) -> Tensor:
        if is_left_to_the_graph(input) and not is_patched(self):
            return nn.functional.linear(input, self.weight, self.bias)
        y = self.run(input)
        return super().forward(input) if y is None else y


class Conv1D(Layer):
    """transformers' layer whose weight is [inputs, outputs]."""

    inputs_first = True

    @staticmethod
    def forms(module: nn.Module) -> dict[str, Form]:
        return {"weight": Form(is_transposed=True)}

    def forward(self, x: Tensor) -> Tensor:
        y = None if is_left_to_the_graph(x) else self.run(x)
        return super().forward(x) if y is None else y
