"""What converted layers become. Each is the user's own module with a new class, so its hooks stay."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from oarlock import _core
from oarlock._weights import PackedWeight, pack
from oarlock.torch import _operators as operators
from oarlock.torch._attention import register_attention
from oarlock.torch._operators import is_watched, needs_gradient


class FrozenWeight(Tensor):
    """Stands for a packed layer's `weight`. Its shape and type cost nothing, and any use unpacks it."""

    layer: "Packed"
    _is_param = True  # So that it counts as an nn.Parameter.

    @staticmethod
    def __new__(cls: Any, layer: "Packed") -> Any:
        shape = layer.layout[2:0:-1] if layer.is_transposed else layer.layout[1:3]
        weight = Tensor._make_wrapper_subclass(cls, shape, dtype=layer.weight_dtype, device="cpu")
        weight.layer = layer
        return weight

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            return cls(args[0].layer)
        given = dict(zip((each.name for each in function._schema.arguments), args, strict=False)) | (
            kwargs or {}
        )
        for argument in function._schema.arguments:
            if (
                argument.alias_info
                and argument.alias_info.is_write
                and isinstance(given.get(argument.name), cls)
            ):
                refuse_change()
        args, kwargs = tree_map_only(cls, lambda weight: weight.layer.dense(), (args, kwargs or {}))
        return function(*args, **kwargs)

    data = property(lambda self: self, lambda self, value: refuse_change())
    requires_grad = property(lambda self: False, lambda self, wanted: wanted and refuse_change())

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    def __repr__(self) -> str:
        return f"FrozenWeight({self.layer.dense()})"


def refuse_change() -> NoReturn:
    raise RuntimeError("a packed weight is frozen: use load_state_dict, or name its layer in convert's keep")


class Packed(nn.Module):
    """A module whose weight is packed. The bytes are a buffer, which export, pickle and deepcopy carry."""

    is_transposed = False
    packed: Tensor
    layout: list[int]
    arithmetic: str
    weight_dtype: torch.dtype
    handle: _core.Weight

    @classmethod
    def adopt(cls, module: nn.Module, packed: Tensor, layout: list[int], arithmetic: str) -> None:
        dtype = module._parameters.pop("weight").dtype
        module.__class__ = cls
        module.weight_dtype, module.arithmetic = dtype, arithmetic
        module.register_buffer("packed", None, persistent=False)
        module.hold(packed, layout)

    def hold(self, packed: Tensor, layout: list[int]) -> None:
        self.handle = operators.borrowed(packed, layout)
        # The handle reads this tensor even while a tracer puts another in the buffer's place.
        self.__dict__["held"] = self.packed = packed
        self.layout = layout

    def dense(self) -> Tensor:
        matrix = operators.gather_rows(self.packed, self.layout, None, self.weight_dtype)
        return matrix.T.contiguous() if self.is_transposed else matrix

    @property
    def weight(self) -> Tensor:
        return self.dense() if torch.compiler.is_compiling() else FrozenWeight(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif not isinstance(value, FrozenWeight) or value.layer.packed is not self.packed:  # Not tied again.
            refuse_change()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name not in ("handle", "held")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.hold(self.packed, self.layout)
        register_attention()  # The model's configuration names it, and this may be another process.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
        moved = fn(torch.empty(0, dtype=self.weight_dtype, device="cpu"))
        if not moved.is_cpu or (moved.dtype == torch.float64) != (self.handle.storage == "f64"):
            raise RuntimeError(
                f"a packed layer cannot become {moved.dtype} on {moved.device}; do that before convert"
            )
        self.weight_dtype = moved.dtype
        super()._apply(fn, recurse)
        self.hold(self.packed, self.layout)
        return self

    def state_dict(
        self, *arguments: Any, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> Any:
        """Has the dense weight, so that an unconverted model can load it."""
        state = super().state_dict(*arguments, destination=destination, prefix=prefix, keep_vars=keep_vars)
        if hasattr(state, "_metadata") and self.handle.storage.startswith("int"):
            # Quantizing those values again might not give the same ones.
            state._metadata[prefix[:-1]]["packed"] = self.held, self.layout
        return state

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        matrix = operators.run_gather(self.handle, None, self.weight_dtype)
        destination[prefix + "weight"] = matrix.T.contiguous() if self.is_transposed else matrix
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state: Any,
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        given = state.pop(prefix + "weight", None)
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        if given is None:
            missing.append(prefix + "weight")
        elif given.shape != self.weight.shape:
            errors.append(f"{prefix}weight has shape {given.shape} but must be {self.weight.shape}")
        else:
            matrix = given.detach().cpu().to(self.weight_dtype)
            packed, layout = self._repacked(
                matrix.T if self.is_transposed else matrix, metadata.get("packed")
            )
            for layer in self.__dict__.get("tied", [self]):
                layer.hold(packed, layout)

    def _repacked(self, matrix: Tensor, saved: tuple[Tensor, list[int]] | None) -> tuple[Tensor, list[int]]:
        if (
            saved
            and saved[1] == self.layout
            and torch.equal(operators.gather_rows(*saved, None, matrix.dtype), matrix)
        ):
            return saved
        old = PackedWeight(self.handle)
        if self.__dict__.get("is_exact"):
            return operators.shared(pack(matrix, "exact")._packed)
        storage: Any = old.storage
        return operators.shared(
            pack(
                matrix, storage, group_size=old.group_size, scale_type="f16" if self.layout[5] else "f32"
            )._packed
        )

    def extra_repr(self) -> str:
        return f"{self.handle.shape}, storage={self.handle.storage}, arithmetic={self.arithmetic}"


class PackedLayer(Packed):
    def forward(self, input: Tensor) -> Tensor:
        bias = self._parameters["bias"]
        if is_watched(input) or needs_gradient(input, bias):
            if operators.takes_forward_gradients():  # A custom operator would drop them.
                return nn.functional.linear(
                    input, self.dense().T if self.is_transposed else self.dense(), bias
                )
            return operators.linear(input, self.packed, self.layout, bias, self.arithmetic)
        return operators.run_linear(input, self.handle, bias, "none", self.arithmetic)


class PackedLinear(PackedLayer, nn.Linear):
    pass


class PackedConv1D(PackedLayer):
    """transformers' layer whose weight is [inputs, outputs]."""

    is_transposed = True


class PackedEmbedding(Packed, nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        if is_watched(input):
            return operators.gather_rows(self.packed, self.layout, input, self.weight_dtype)
        return operators.run_gather(self.handle, input, self.weight_dtype)


def _normalised(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centres: bool
) -> Tensor | None:
    """None where PyTorch must do it."""
    if (
        not x.is_cpu
        or x.is_nested
        or (weight is not None and weight.dtype != x.dtype)
        or needs_gradient(x, weight, bias)
    ):
        return None
    if is_watched(x):
        return operators.norm(x, weight, bias, eps, centres) if torch.compiler.is_compiling() else None
    return operators.run_norm(x, weight, bias, eps, centres)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        y = _normalised(input, self.weight, self.bias, self.eps, True)
        return super().forward(input) if y is None else y


class RmsNorm(nn.Module):
    """Any module that computes x / sqrt(mean(x ** 2) + eps) * weight."""

    def forward(self, hidden_states: Tensor) -> Tensor:
        y = _normalised(hidden_states, self.weight, None, self.eps, False)
        if y is not None:
            return y
        wide = hidden_states.to(torch.promote_types(hidden_states.dtype, torch.float32))
        return self.weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)).to(
            self.weight.dtype
        )
