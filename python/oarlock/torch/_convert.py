"""Chooses the layers of a model to pack, and packs them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from oarlock._layers import Arithmetic, linear
from oarlock._weights import PackedWeight, Storage, pack
from oarlock.torch._attention import switch_attention
from oarlock.torch._calibration import batches, second_moments
from oarlock.torch._fusion import fuse_feed_forward, replace_norm
from oarlock.torch._layers import Packed, PackedConv1D, PackedEmbedding, PackedLinear
from oarlock.torch._operators import shared

Model = TypeVar("Model", bound=nn.Module)
FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
QUANTIZED = ("int8", "int6", "int4")


def packed_class(module: nn.Module) -> type[Packed] | None:
    """What a module of exactly a known class becomes."""
    kind = type(module)
    if kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
        return PackedConv1D
    return {nn.Linear: PackedLinear, nn.Embedding: PackedEmbedding}.get(kind)


def note(module: nn.Module, outcome: str | None) -> None:
    if outcome:
        module._oarlock_outcome = outcome


def _obstacle(module: nn.Module, storage: str) -> str | None:
    """Why a layer cannot be packed."""
    if packed_class(module) is None:
        return f"{type(module).__name__} is a subclass, which may compute something else"
    weight = module._parameters.get("weight")
    if type(weight) is not nn.Parameter or "forward" in vars(module):
        return "other code has changed its weight or its forward"
    if (
        not weight.is_cpu
        or weight.dtype not in FLOATS
        or weight.layout != torch.strided
        or weight.numel() == 0
    ):
        return f"its weight is {weight.dtype} {tuple(weight.shape)} on {weight.device}"
    if weight.dtype == torch.float64 and storage not in ("exact", "f64"):
        return "float64 activations need f64 storage"
    return "it has a max_norm" if getattr(module, "max_norm", None) is not None else None


def _kept(model: nn.Module, keep: Iterable[str]) -> dict[nn.Module, str]:
    """The modules that must stay as they are, with the reason."""
    named = list(model.named_modules(remove_duplicate=False))
    kept: dict[nn.Module, str] = {}
    for _, module in named:
        if isinstance(module, nn.MultiheadAttention | nn.TransformerEncoderLayer):
            kept |= dict.fromkeys(module.modules(), f"{type(module).__name__} reads its weight directly")
    for pattern in keep:
        found = [
            module
            for name, module in named
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}")
        ]
        if not found:
            raise ValueError(f"convert: keep has {pattern!r}, which names no module")
        kept |= {inner: f"keep has {pattern!r}" for module in found for inner in module.modules()}
    return kept


def _groups(model: nn.Module, storage: str, kept: Mapping[nn.Module, str]) -> list[list[nn.Module]]:
    """The modules to pack, with those that share a weight together and a dense layer first."""
    sharing = defaultdict(list)
    for module in model.modules():
        if isinstance(module, Packed) or not (
            isinstance(module, nn.Linear | nn.Embedding) or packed_class(module)
        ):
            continue
        if reason := kept.get(module) or _obstacle(module, storage):
            note(module, f"left: {reason}")
        else:
            note(module, "left: no packed layer shares its table")  # Until it is packed.
            sharing[id(module.weight), packed_class(module) is PackedConv1D].append(module)
    groups = [
        sorted(group, key=lambda module: isinstance(module, nn.Embedding)) for group in sharing.values()
    ]
    return [group for group in groups if not isinstance(group[0], nn.Embedding)]


def adopt(group: list[nn.Module], weight: PackedWeight, arithmetic: str, is_exact: bool) -> None:
    packed, layout = shared(weight._packed)
    for module in group:
        kind = packed_class(module)
        assert kind
        kind.adopt(module, packed, layout, arithmetic)
        vars(module).update({"is_exact": is_exact} | ({"tied": group} if len(group) > 1 else {}))
        note(module, f"packed as {weight.storage}, with {arithmetic} arithmetic")


def replace_the_rest(model: nn.Module, kept: Container[nn.Module]) -> None:
    with torch.no_grad():
        for module in model.modules():
            if module not in kept:
                note(module, replace_norm(module) or switch_attention(module) or fuse_feed_forward(module))


def _packed(
    matrix: Tensor, storage: Any, options: dict[str, Any], moments: Tensor | None = None
) -> PackedWeight:
    return pack(matrix.detach(), storage, calibration=moments, **options)


def convert(
    model: Model,
    storage: Storage | None = None,
    arithmetic: Arithmetic = "full",
    keep: str | Iterable[str] = (),
    *,
    group_size: int | None = None,
    calibration: Iterable[Any] | None = None,
) -> Model:
    """Packs a model's dense layers and tied embeddings in place, and takes over its norms and attention.

    By default it is exact. `storage` and `arithmetic` are those of `oarlock.pack` and `oarlock.linear`; a
    narrow arithmetic alone takes the storage of its name. int8, int6 and int4 have groups of `group_size`, by
    default 32, and a tied embedding then keeps 8 bits. `keep` names modules to leave alone, such as "lm_head"
    or "layers.0.*".

    `calibration` holds sample inputs, each a tensor, a tuple of arguments or a dictionary of them. Weights
    are then rounded so as to keep the layers' outputs on them.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert: the model is {type(model).__name__} but must be a torch.nn.Module")
    chosen: Any = storage or ("exact" if arithmetic == "full" else arithmetic)
    options: dict[str, Any] = (
        {"group_size": group_size or 32, "scale_type": "f16"}
        if chosen in QUANTIZED
        else {"group_size": group_size}
    )
    # The library's own refusals, before anything is changed.
    trial = pack(np.ones((1, 1), np.float32) / 3, chosen, **options)
    linear(np.ones(1, trial.dtype), trial, arithmetic=arithmetic)
    samples = (
        []
        if calibration is None
        else [calibration]
        if isinstance(calibration, Tensor | Mapping)
        else list(calibration)
    )
    if calibration is not None and (chosen not in QUANTIZED or not samples):
        raise ValueError("convert: calibration needs int8, int6 or int4 storage, and at least one sample")

    kept = _kept(model, [keep] if isinstance(keep, str) else keep)
    groups = {group[0]: group for group in _groups(model, chosen, kept)}
    widths = {layer: layer.weight.shape[packed_class(layer) is not PackedConv1D] for layer in groups}
    for batch in batches(widths):
        moments = second_moments(model, batch, samples)
        for layer in batch:
            is_table = isinstance(groups[layer][-1], nn.Embedding)
            try:
                weight = _packed(
                    layer.weight.T if packed_class(layer) is PackedConv1D else layer.weight,
                    "int8" if is_table and chosen in QUANTIZED else chosen,
                    options,
                    None if is_table else moments.get(layer),
                )
            except ValueError as error:
                note(layer, f"left: {error}")
            else:
                adopt(groups[layer], weight, arithmetic, chosen == "exact")
    replace_the_rest(model, kept)
    return model


def report(model: nn.Module) -> dict[str, str]:
    """What `convert` did to each module that it saw, by name. One that it left says "left: " and why."""
    return {
        name: module._oarlock_outcome
        for name, module in model.named_modules()
        if "_oarlock_outcome" in vars(module)
    }
