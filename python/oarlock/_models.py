"""Model files: safetensors, which may hold packed weights beside plain tensors, and GGUF."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from oarlock import _core
from oarlock._arrays import Operand
from oarlock._core import as_array
from oarlock._weights import PackedWeight, Packing, ScaleType, Storage, rounding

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

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        item = self._loaded.item(name)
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


def load(path: FilePath, *, map: bool = False, verify: bool = False, import_quantized: bool = False) -> Model:
    """Opens a safetensors file, the index of a sharded one, a GGUF file, or a folder that holds any of those.

    A tensor is read and checked when it is first taken, and is then safe from the file. With `map`,
    processes share the file's pages instead, and it must not be written over. `verify` checks all the data
    of a file that Oarlock wrote at once. GGUF's matrices are packed weights. With `import_quantized`, so
    are layers in fp8 with scales, GPTQ or AWQ, and other schemes are refused.
    """
    Path(path).stat()  # Raises the usual FileNotFoundError.
    return Model(_core.load(os.fsencode(path), bool(map), bool(verify), bool(import_quantized)))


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

    Those in `transposed` are stored as [inputs, outputs]. The other options are those of `pack`, and apply
    to int8, int6 and int4; `calibration` has a matrix under the names of any of those weights. Returns each
    packed matrix's relative error, in the Frobenius norm.
    """
    model = source if isinstance(source, Model) else load(source)
    for name in storages:
        if name not in model:
            raise KeyError(name)
    if strays := set(transposed) - set(storages):
        raise ValueError(f"pack_model: {min(strays)!r} is in transposed but not in storages")
    moments = calibration or {}
    if moments and not any(name in moments for name in storages):
        raise ValueError("pack_model: calibration has none of the names in storages")

    def packing(name: str, storage: Storage) -> Packing:
        if storage not in ("int8", "int6", "int4"):
            return Packing(str(storage))
        return rounding(storage, group_size, scale_type, search_scales, zero_points, moments.get(name))

    plan = {name: (packing(name, storage), name in transposed) for name, storage in storages.items()}
    return _core.pack_model(model._loaded, _destination(path), plan)
