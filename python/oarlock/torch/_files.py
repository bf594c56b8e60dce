"""A converted model as one packed file."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import oarlock
from oarlock._arrays import BF16, Array
from oarlock._models import FilePath
from oarlock._weights import PackedWeight
from oarlock.torch._convert import Model, adopt, packed_class, replace_the_rest, report
from oarlock.torch._layers import Packed, PackedConv1D

KEY = "oarlock.torch"


def _slots(model: nn.Module) -> Iterator[tuple[str, nn.Module, str, Tensor]]:
    """Each parameter and buffer: its whole name, its module, its name there, and itself."""
    for prefix, module in model.named_modules():
        for name, tensor in chain(module._parameters.items(), module._buffers.items()):
            if tensor is not None:
                field = "weight" if isinstance(module, Packed) and name == "packed" else name
                yield f"{prefix}.{field}".lstrip("."), module, field, tensor


def save(model: nn.Module, path: FilePath) -> None:
    """Writes a converted model's weights and buffers. Packed ones stay so, and tied ones are stored once."""
    items: dict[str, Any] = {}
    owners: dict[int, str] = {}
    stored_as, layers = {}, {}
    for name, module, field, tensor in _slots(model):
        stored_as[name] = owners.setdefault(id(tensor), name)
        is_packed = isinstance(module, Packed) and field == "weight"
        if is_packed:
            layers[name] = module.arithmetic, str(module.weight_dtype).removeprefix("torch."), module.is_exact
        if stored_as[name] == name:
            items[name] = PackedWeight(module.handle) if is_packed else tensor.detach()
    converted = [name for name, outcome in report(model).items() if not outcome.startswith("left: ")]
    oarlock.save(
        path, items, {KEY: json.dumps({"stored_as": stored_as, "layers": layers, "converted": converted})}
    )


def _copy_of(array: Array) -> Tensor:
    """A copy, as a write to the mapping would end the process."""
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def load(model: Model, path: FilePath) -> Model:
    """Turns an unconverted model into the one that `save` wrote. The packed weights are mapped, and not read.

    The model's own values do not matter, so it can be built under `torch.device("meta")`.
    """
    file = oarlock.load(path)
    if KEY not in file.metadata:
        raise ValueError(f"load: {path} was not written by oarlock.torch.save")
    saved = json.loads(file.metadata[KEY])
    slots = list(_slots(model))
    if strays := {name for name, *_ in slots} ^ set(saved["stored_as"]):
        raise ValueError(f"load: only one of the model and {path} has {min(strays)!r}")
    for name, module, _, tensor in slots:
        if isinstance(module, Packed) or (name in saved["layers"] and packed_class(module) is None):
            raise ValueError(
                f"load: {name!r} must belong to an unconverted layer, but is in a {type(module).__name__}"
            )
        shape = file[saved["stored_as"][name]].shape
        if name in saved["layers"] and packed_class(module) is PackedConv1D:
            shape = shape[::-1]
        if tensor.shape != shape:
            raise ValueError(
                f"load: {name!r} has shape {shape} in {path} but {tuple(tensor.shape)} in the model"
            )

    groups = defaultdict(list)
    copies: dict[str, Tensor] = {}
    for name, module, field, tensor in slots:
        source = saved["stored_as"][name]
        if name in saved["layers"]:
            groups[source].append(module)
            continue
        if source not in copies:
            copy = _copy_of(file[source])
            copies[source] = nn.Parameter(copy, tensor.requires_grad) if field in module._parameters else copy
        setattr(module, field, copies[source])
    for source, group in groups.items():
        arithmetic, dtype, is_exact = saved["layers"][source]
        adopt(group, file[source], arithmetic, is_exact)
        for module in group:
            module.weight_dtype = getattr(torch, dtype)
    replace_the_rest(
        model, {module for name, module in model.named_modules() if name not in saved["converted"]}
    )
    return model
