"""Model files: safetensors, which may hold packed weights beside plain tensors, and GGUF."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from oarlock import _core
from oarlock._arrays import Array, Operand
from oarlock._core import as_array
from oarlock._weights import ANY_GROUPED, GROUPED, PackedWeight, Packing, ScaleType, Storage, rounding

FilePath: TypeAlias = str | os.PathLike[str]


class Model(Mapping[str, Any]):
    """A loaded file, by name: packed weights and read-only arrays, which may outlive it."""

    def __init__(self, loaded: _core.Model, /) -> None:
        self._loaded = loaded
        self._names = dict.fromkeys(loaded.names())

    @property
    def metadata(self) -> dict[str, str]:
        """The text that was saved with it. A GGUF file's numbers, flags and arrays are in JSON."""
        return self._loaded.metadata()

    @property
    def files(self) -> list[Path]:
        """The paths that it was loaded from, an index included."""
        return [Path(os.fsdecode(file)) for file in self._loaded.files()]

    def storage(self, name: str) -> str | None:
        """That of a packed weight, or None for a plain tensor. It reads nothing."""
        return self._loaded.storage(self._known(name))

    def read(self, name: str) -> Array:
        """A copy that the model does not keep: of a tensor, or a packed weight's values. fp8 becomes bf16."""
        return self._loaded.read(self._known(name))

    def stack(self, name: str) -> list[PackedWeight]:
        """The weights NAME.0, NAME.1 and so on, which a stack of experts becomes."""
        if name not in self and f"{name}.0" not in self:
            raise KeyError(name)
        return [PackedWeight(weight) for weight in self._loaded.stack(name)]

    def _known(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(name)
        return name

    def __getitem__(self, name: str) -> Any:
        item = self._loaded.item(self._known(name))
        return PackedWeight(item) if isinstance(item, _core.Weight) else item

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<oarlock.Model with {len(self)} entries>"


def _destination(path: FilePath) -> bytes:
    Path(path).parent.stat()  # Raises the usual FileNotFoundError.
    return os.fsencode(path)


def load(
    path: FilePath, *, map: bool | None = None, verify: bool = False, import_quantized: bool = False
) -> Model:
    """Opens a safetensors file, the index of a sharded one, a GGUF file, or a folder that holds any of those.

    A tensor is read and checked when it is first taken, and is then safe from the file. Taking one from a
    file that is damaged, or has changed since, raises ValueError. With `map=True` processes share the file's
    pages instead, and it must never be written over. `map=False` reads the whole file at once. `verify`
    takes every tensor at once, from a file that Oarlock wrote. GGUF's matrices are packed weights. With
    `import_quantized`, so are layers in fp8 with scales, GPTQ, AWQ or MXFP4, and others are refused.
    """
    Path(path).stat()  # Raises the usual FileNotFoundError.
    maps = None if map is None else bool(map)
    return Model(_core.load(os.fsencode(path), maps, bool(verify), bool(import_quantized)))


def save(
    path: FilePath, items: Mapping[str, PackedWeight | Operand], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes packed weights and arrays. A failure or a kill leaves an older file at `path` whole."""
    metadata = dict(metadata or {})
    for text in (*items, *metadata, *metadata.values()):
        if not isinstance(text, str):
            raise TypeError(f"save: names and metadata must be strings, and {text!r} is not")
        text.encode()
    parts = {
        name: item._packed if isinstance(item, PackedWeight) else as_array(item)
        for name, item in items.items()
    }
    _core.save(_destination(path), parts, metadata)


def _check_calibration(
    moments: Mapping[str, Operand], model: Model, storages: Mapping[str, Storage], path: FilePath
) -> None:
    if strays := [name for name in moments if name not in model]:
        raise ValueError(f"pack_model: calibration has {strays[0]!r}, which the model lacks")
    if not any(storages.get(name) in GROUPED for name in moments):
        raise ValueError(f"pack_model: calibration has none of the names that are to be {ANY_GROUPED}")
    files = moments.files if isinstance(moments, Model) and Path(path).exists() else []
    if any(file.exists() and file.samefile(path) for file in files):
        raise ValueError(f"{path}: holds the calibration; write to another file")


def pack_model(
    source: Model | FilePath,
    path: FilePath,
    storages: Mapping[str, Storage],
    *,
    transposed: Collection[str] = (),
    group_size: int | None = None,
    scale_type: ScaleType = "f32",
    search_scales: bool = False,
    zero_points: bool = False,
    calibration: Mapping[str, Operand] | None = None,
) -> dict[str, float]:
    """Saves `source` with the matrices named in `storages` packed, holding one tensor in memory at a time.

    A stack of matrices, such as a layer's experts, becomes the weights NAME.0, NAME.1 and so on. Those in
    `transposed` are stored as [inputs, outputs]. The other options are those of `pack`, and apply to the
    storages with groups; `calibration` has a matrix under the names of any of those weights. Returns each
    packed matrix's relative error, in the Frobenius norm.
    """
    model = source if isinstance(source, Model) else load(source)
    for name in storages:
        if name not in model:
            raise KeyError(name)
    if strays := set(transposed) - set(storages):
        raise ValueError(f"pack_model: {min(strays)!r} is in transposed but not in storages")
    moments = calibration or {}
    if moments:
        _check_calibration(moments, model, storages, path)

    def packing(name: str, storage: Storage) -> Packing:
        if storage not in GROUPED:
            return Packing(str(storage))
        # Only fp4 takes e8m0, and the other weights of an MXFP4 model have f16 scales.
        gives_way = scale_type == "e8m0" and storage != "fp4" and "fp4" in storages.values()
        scales = "f16" if gives_way else scale_type
        return rounding(storage, group_size, scales, search_scales, zero_points, moments.get(name))

    plan = {name: (packing(name, storage), name in transposed) for name, storage in storages.items()}
    return _core.pack_model(model._loaded, _destination(path), plan)
