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
from oarlock.torch._attention import attends_in_int16
from oarlock.torch._convert import Model, adopt, adopt_with_norm, replace_the_rest
from oarlock.torch._convolutions import normed_weight_of
from oarlock.torch._dense import sources_of
from oarlock.torch._holders import forms_of, holder_for
from oarlock.torch._packing import bytes_of, have_one_layout
from oarlock.torch._report import note_left, report
from oarlock.torch._source import Source, Traits
from oarlock.torch._tensors import Alias, PackedTensor
from oarlock.torch._weight_norm import NormedWeight, factors_of

KEY = "oarlock.torch"


def _slots(model: nn.Module) -> Iterator[tuple[str, nn.Module, str, Tensor]]:
    """Each parameter and buffer: its whole name, its module, its name there, and itself."""
    for prefix, module in model.named_modules():
        for name, tensor in chain(module._parameters.items(), module._buffers.items()):
            if tensor is not None:
                yield f"{prefix}.{name}".lstrip("."), module, name, tensor


def _is_packed_layer(module: nn.Module, field: str, tensor: Tensor) -> bool:
    return type(tensor) is PackedTensor and tensor.is_whole() and tensor.form == forms_of(module).get(field)


def save(model: nn.Module, path: FilePath) -> None:
    """Writes a converted model's weights and buffers. Packed ones stay so, and tied ones are stored once."""
    for name, module in model.named_modules():
        if type(module).get_extra_state is not nn.Module.get_extra_state:
            raise ValueError(f"save: {name!r} has extra state, which the file cannot hold; use torch.save")
    items: dict[str, Any] = {}
    owners: dict[tuple[int, bool], str] = {}
    stored_as, layers = {}, {}
    for name, module, field, tensor in _slots(model):
        is_packed = _is_packed_layer(module, field, tensor)
        stored_as[name] = owners.setdefault((id(tensor), is_packed), name)
        if is_packed:
            traits = tensor.source.traits
            layers[name] = traits.arithmetic, str(traits.dtype).removeprefix("torch."), traits.is_exact
        if stored_as[name] == name and not is_packed:
            items[name] = tensor.plain() if isinstance(tensor, Alias) else tensor.detach()
        elif stored_as[name] == name and tensor.parts:
            items |= {f"{name}.{part}": each for part, each in enumerate(tensor.source.weights())}
        elif stored_as[name] == name:
            items[name] = tensor.source.weight()
    outcomes = report(model)
    left = {name: each.removeprefix("left: ") for name, each in outcomes.items() if each.startswith("left: ")}
    description = {
        "stored_as": stored_as,
        "layers": layers,
        "converted": [name for name in outcomes if name not in left],
        "left": left,
        "channels_last": [
            name for name, *_, tensor in _slots(model) if name in layers and tensor.has_channels_last
        ],
        "weight_norm": {
            name: normed for name, module in model.named_modules() if (normed := normed_weight_of(module))
        },
        "int16_attention": [name for name, module in model.named_modules() if attends_in_int16(module)],
        "training": [name for name, module in model.named_modules() if module.training],
        "frozen": [name for name, _, _, tensor in _slots(model) if not tensor.requires_grad],
    }
    oarlock.save(path, items, {KEY: json.dumps(description)})


def _tensor_of(array: Array) -> Tensor:
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _check(model: nn.Module, items: dict[str, Any], layers: dict[str, Any], path: FilePath) -> None:
    for name, module, field, tensor in _slots(model):
        form = forms_of(module).get(field)
        if sources_of(module) or (name in layers and form is None):
            kind = f"{'converted ' * bool(sources_of(module))}{type(module).__name__}"
            raise ValueError(f"load: {name!r} must belong to an unconverted layer, but is in a {kind}")
        if name in layers and form is not None:
            weights = items[name]
            if weights[0].kernel != form.kernel:
                raise ValueError(
                    f"load: {name!r} has the kernel {weights[0].kernel} in {path}"
                    f" but {form.kernel} in the model"
                )
            if len(weights) != (form.parts or 1) or not have_one_layout(weights):
                raise ValueError(
                    f"load: {name!r} must be {form.parts or 1} matrices that are packed alike,"
                    f" but {path} has {len(weights)}"
                )
            shape = form.shape(*weights[0].shape)
        else:
            shape = items[name].shape
        if tensor.shape != shape:
            raise ValueError(
                f"load: {name!r} has shape {shape} in {path} but {tuple(tensor.shape)} in the model"
            )


def load(model: Model, path: FilePath, *, map: bool = False) -> Model:
    """Turns an unconverted model into the one that `save` wrote. The file is read and checked first.

    The model's own values do not matter, so it can be built under `torch.device("meta")`. With `map`, the
    packed weights stay in the file, as in `oarlock.load`.
    """
    file = oarlock.load(path, map=map or None)
    if KEY not in file.metadata:
        raise ValueError(f"load: {path} was not written by oarlock.torch.save")
    saved = json.loads(file.metadata[KEY])
    slots, stored_as, layers = list(_slots(model)), saved["stored_as"], saved["layers"]
    if strays := {name for name, *_ in slots} ^ set(stored_as):
        raise ValueError(f"load: only one of the model and {path} has {min(strays)!r}")
    items: dict[str, Any] = {
        name: file.read(name) if name not in layers else [file[name]] if name in file else file.stack(name)
        for name in dict.fromkeys(stored_as.values())
    }
    _check(model, {name: items[owner] for name, owner in stored_as.items()}, layers, path)

    # A file from release 0.2 says neither of these. Its packed weights were frozen.
    frozen = set(
        saved.get("frozen", [name for name, *_, each in slots if name in layers or not each.requires_grad])
    )
    training = set(saved.get("training", ()))
    groups = defaultdict(list)
    tensors: dict[str, Tensor] = {}
    for name, module, field, _ in slots:
        owner = stored_as[name]
        if owner not in tensors:
            tensor = torch.empty(0, device="cpu") if name in layers else _tensor_of(items[owner])
            tensors[owner] = (
                nn.Parameter(tensor, name not in frozen) if field in module._parameters else tensor
            )
        setattr(module, field, tensors[owner])
        if name in layers:
            groups[owner, field].append(module)
    for (owner, field), group in groups.items():
        arithmetic, dtype, is_exact = layers[owner]
        channels_last = owner in saved.get("channels_last", ())
        form = forms_of(group[0])[field]
        traits = Traits.of(form, getattr(torch, dtype), arithmetic, is_exact, channels_last)
        adopt(group, Source(*bytes_of(items.pop(owner), form), traits), field)

    modules, converted = dict(model.named_modules()), set(saved["converted"])
    for name, packing in saved.get("weight_norm", {}).items():
        if holder_for(modules[name]) and factors_of(modules[name]):
            adopt_with_norm(modules[name], NormedWeight(*packing))
    replace_the_rest(
        model,
        {each: "it was so when saved" for name, each in modules.items() if name not in converted},
        {each for name, each in modules.items() if name in saved.get("int16_attention", ())},
    )
    for name, module in modules.items():
        module.training &= name in training
        if reason := saved.get("left", {}).get(name):
            note_left(module, reason)
    return model
