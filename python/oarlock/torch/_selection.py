"""Chooses the layers of a model to pack, and notes why each of the others stays."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from oarlock.torch._convolutions import kernel_of
from oarlock.torch._dense import Conv1D, Holder, sources_of
from oarlock.torch._experts import Experts
from oarlock.torch._extension import has_own_forward
from oarlock.torch._holders import forms_of, holder_for
from oarlock.torch._multihead import is_plain_encoder_layer
from oarlock.torch._operators import FLOATS
from oarlock.torch._packing import Form
from oarlock.torch._report import weights_of
from oarlock.torch._tensors import Alias, DenseView, PackedTensor
from oarlock.torch._weight_norm import factors_of

Reasons = dict[nn.Module, str]
CHANGED = "other code has changed its weight or its forward"


def _reads_its_weights(module: nn.Module) -> bool:
    if isinstance(module, nn.TransformerEncoderLayer):
        return not is_plain_encoder_layer(module)
    return isinstance(module, nn.MultiheadAttention) and _obstacle(module, "exact") is not None


def kept_modules(model: nn.Module, keep: Iterable[str]) -> Reasons:
    named = list(model.named_modules(remove_duplicate=False))
    kept: Reasons = {}
    for _, module in named:
        if _reads_its_weights(module):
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


def routers(model: nn.Module) -> Reasons:
    """A small error in one sends a token to another expert. A dense block's gate widens its input."""
    return {
        module: "it routes tokens to experts, so it is not rounded"
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and not sources_of(module)
        and module.out_features <= module.in_features
        and re.search(r"router|(^|[._])gate(\.(wg|linear))?$", name)
    }


def _obstacle(module: nn.Module, storage: str) -> str | None:
    """Why a module's weights cannot be packed."""
    kind, holder = type(module).__name__, holder_for(module)
    if holder is None:
        if isinstance(module, nn.Linear | nn.MultiheadAttention | nn.LSTM | nn.GRU) or kernel_of(module):
            return f"{kind} is a subclass, which may compute something else"
        return f"{kind} is not a dense layer, and keeps {weights_of(module)}"
    if "forward" in vars(module) if holder is Experts else not (holder is Holder or has_own_forward(module)):
        return CHANGED
    factors = factors_of(module) if kernel_of(module) else None
    for name, form in holder.forms(module).items():
        if reason := _weight_obstacle(
            factors.direction if factors else module._parameters.get(name), form, storage
        ):
            return reason
    return "it has a max_norm" if getattr(module, "max_norm", None) is not None else holder.obstacle(module)


def _weight_obstacle(weight: Any, form: Form, storage: str) -> str | None:
    if type(weight) not in (nn.Parameter, PackedTensor, DenseView):
        return CHANGED
    if (
        not weight.is_cpu
        or weight.dtype not in FLOATS
        or weight.layout != torch.strided
        or weight.dim() != form.rank
        or weight.numel() == 0
        or (form.kernel and weight.shape[2:] != form.kernel.shape)
        or (form.parts and (len(weight) % form.parts if form.is_joined else len(weight) != form.parts))
    ):
        return f"its weight is {weight.dtype} {tuple(weight.shape)} on {weight.device}"
    if (form.kernel or form.parts) and (weight.dtype == torch.float64 or storage == "f64"):
        return f"{'convolutions' if form.kernel else 'stacks'} are not packed in f64"
    if (weight.dtype == torch.float64) != (storage == "f64") and storage != "exact":
        return "float64 activations and f64 storage go together"
    return None


def overlapping_tensors(model: nn.Module) -> set[int]:
    """The ids of the model's tensors that share memory with another. Packing one would part them."""
    extents = {}
    for module in model.modules():
        for each in chain(module._parameters.values(), module._buffers.values(), vars(module).values()):
            if type(each) in (Tensor, nn.Parameter) and each.is_cpu and each.layout == torch.strided:
                last = sum(
                    (size - 1) * stride for size, stride in zip(each.shape, each.stride(), strict=True)
                )
                if each.numel():
                    extents[id(each)] = each.data_ptr(), each.data_ptr() + (last + 1) * each.element_size()
    found, reach, reacher = set(), 0, 0
    for identity, (start, end) in sorted(extents.items(), key=lambda item: item[1]):
        if start < reach:
            found |= {identity, reacher}
        if end > reach:
            reach, reacher = end, identity
    return found


def _identity(tensor: Tensor | None) -> int:
    return id(tensor.source if isinstance(tensor, Alias) else tensor)


def _group_obstacle(group: list[nn.Module], reasons: Mapping[nn.Module, str | None]) -> str | None:
    if blocked := [module for module in group if reasons[module]]:
        return f"it shares its weight with a {type(blocked[0]).__name__} that was left"
    if len({kernel_of(module) for module in group}) > 1 or any(
        "weight" not in forms_of(each) for each in group
    ):
        return "it shares its weight with another kind of layer"
    holders = {holder_for(module) for module in group}
    if holders == {Holder}:
        return "no packed layer shares its table"
    return "it shares its weight with a transposed layer" if Conv1D in holders and len(holders) > 1 else None


def groups_to_pack(model: nn.Module, storage: str, kept: Reasons) -> tuple[list[list[nn.Module]], Reasons]:
    """Those that share a weight are together, with a dense layer first. Also says why the rest are left."""
    overlapping = overlapping_tensors(model)
    reasons: dict[nn.Module, str | None] = {}
    sharing = defaultdict(list)
    for module in model.modules():
        if weights_of(module) or holder_for(module) or isinstance(module, nn.Linear):
            reasons[module] = kept.get(module) or _obstacle(module, storage)
            if not reasons[module] and any(
                id(module._parameters.get(name)) in overlapping for name in forms_of(module)
            ):
                reasons[module] = "its weight shares memory with another of the model's tensors"
            for each in module._parameters.values():
                sharing[_identity(each)].append(module)

    groups, left = [], {module: reason for module, reason in reasons.items() if reason}
    for module in reasons:
        if module not in left and "weight" not in module._parameters:
            # It is under weight norm, or has several weights.
            weights = [module._parameters[name] for name in forms_of(module) if name in module._parameters]
            if any(len(sharing[_identity(each)]) > 1 for each in weights):
                left[module] = "it shares a weight with another layer"
            else:
                groups.append([module])
        elif module not in left:
            group = sharing[_identity(module.weight)]
            if reason := _group_obstacle(group, reasons):
                left[module] = reason
            elif module is group[0]:
                groups.append(sorted(group, key=lambda each: isinstance(each, nn.Embedding)))
    return groups, left
