"""The bytes behind a packed parameter, and the dense copy of them that its views share."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oarlock._weights import PackedWeight, pack
from oarlock.torch import _operators as operators

QUANTIZED = ("int8", "int6", "int4")
Packed = tuple[Tensor, Sequence[int]]


class Traits(NamedTuple):
    """What the packed bytes do not say."""

    dtype: torch.dtype
    arithmetic: str
    # The storage follows the values, so that nothing is ever rounded.
    is_exact: bool
    # The parameter is [inputs, outputs].
    is_transposed: bool


class Source:
    """The dense copy lasts as long as a view of it does. Each change to it is packed at once."""

    def __init__(self, packed: Tensor, layout: Sequence[int], traits: Traits) -> None:
        self._point_at(packed, layout)
        self.traits = traits
        self.unpackings = 0
        self._memory: weakref.ref[Any] | None = None
        # A rounded weight that was changed keeps its dense copy, so that small steps add up.
        self._unrounded: Tensor | None = None
        self._pointed_at: Tensor | None = None

    @classmethod
    def of(cls, weight: PackedWeight, traits: Traits) -> "Source":
        return cls(*operators.shared(weight._packed), traits)

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.packed, self.layout, self.traits), self._unrounded

    def __setstate__(self, unrounded: Tensor) -> None:
        self._unrounded, self._memory = unrounded, weakref.ref(unrounded.untyped_storage())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout[2:0:-1] if self.traits.is_transposed else self.layout[1:3]

    @property
    def is_traced(self) -> bool:
        return type(self.packed) is not Tensor

    @property
    def is_rounded(self) -> bool:
        return not self.traits.is_exact and self.weight().storage not in ("f32", "f64")

    def weight(self) -> PackedWeight:
        """For use at once: PyTorch moves the bytes when it shares them with another process."""
        return PackedWeight(operators.borrowed(self.packed, self.layout))

    def is_unpacked(self) -> bool:
        return self._memory is not None and self._memory() is not None

    def dense(self) -> Tensor:
        if self.is_traced:
            return self._unpacked(self.packed, self.layout)
        memory = self._memory and self._memory()
        with torch.inference_mode(False):
            if memory is not None:
                return self.packed.new_empty(0, dtype=self.traits.dtype).set_(memory, 0, self.shape)
            dense = self._unpacked(self.packed, self.layout)
        self._memory = weakref.ref(dense.untyped_storage())
        return dense

    def address(self) -> int:
        self._pointed_at = self.dense()
        return int(self._pointed_at.data_ptr())

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Packs what is written to the dense copy meanwhile, or undoes it."""
        if self.is_traced:
            raise RuntimeError(
                "compiled code cannot change a packed weight; name its layer in convert's keep"
            )
        dense = self.dense()
        before = dense.clone()
        try:
            yield
            if self.is_rounded:
                self._hold(*self._repacked(dense))
                self._unrounded = dense
            else:
                self._hold(*self._packed_anew(dense))
        except BaseException:
            dense.copy_(before)
            raise

    def load(self, values: Tensor, saved: Packed | None) -> None:
        """Takes all new values. They are not rounded again if they came from these bytes or from `saved`."""
        for packed, layout in filter(None, (saved, (self.packed, self.layout))):
            if tuple(layout[:4]) == self.layout[:4] and torch.equal(self._unpacked(packed, layout), values):
                with torch.inference_mode(False):
                    self._hold(packed.clone(), layout)
                break
        else:
            self._hold(*self._packed_anew(values))
        self._unrounded = None
        if self.is_unpacked():
            self.dense().copy_(self._unpacked(self.packed, self.layout))

    def cast(self, dtype: torch.dtype) -> "Source":
        """As `Tensor.to` would leave it."""
        traits = self.traits._replace(dtype=dtype)
        if traits.is_exact:
            return Source.of(pack(self._matrix(self.dense().to(dtype)), "exact"), traits)
        if (dtype == torch.float64) != (self.weight().storage == "f64"):
            raise RuntimeError(
                f"a layer in {self.weight().storage} storage cannot become {dtype}; do that before convert"
            )
        return Source(self.packed, self.layout, traits)

    def _matrix(self, dense: Tensor) -> Tensor:
        return dense.T if self.traits.is_transposed else dense

    def _unpacked(self, packed: Tensor, layout: Sequence[int]) -> Tensor:
        return self._matrix(operators.gather_rows(packed, layout, None, self.traits.dtype)).contiguous()

    def _repacked(self, dense: Tensor) -> Packed:
        """Unlike a new packing, it leaves the values that did not change alone."""
        weight = self.weight().copy()
        try:
            weight.repack(self._matrix(dense))
        except ValueError:  # They need scales of another type.
            return self._packed_anew(dense)
        return operators.shared(weight._packed)

    def _packed_anew(self, dense: Tensor) -> Packed:
        old = self.weight()
        storage: Any = "exact" if self.traits.is_exact else old.storage
        options = rounding_options(storage, old.group_size or -1 if storage in QUANTIZED else None)
        return operators.shared(pack(self._matrix(dense), storage, **options)._packed)

    def _point_at(self, packed: Tensor, layout: Sequence[int]) -> None:
        # An exporter makes a parameter of the words, and only floats can require gradients.
        self.packed, self.words = (
            packed if packed.dtype == kind else packed.view(kind) for kind in (torch.uint8, torch.float16)
        )
        self.layout = tuple(layout)

    def _hold(self, packed: Tensor, layout: Sequence[int]) -> None:
        if not self.packed.is_shared():
            self._point_at(packed, layout)
        elif tuple(layout) == self.layout:
            self.packed.copy_(packed)
        else:
            raise RuntimeError(
                "these values need another storage than the packed weight has in the memory that it shares"
                ' with other processes; convert with storage="f32" before sharing it'
            )


def rounding_options(storage: str, group_size: int | None) -> dict[str, Any]:
    return {"group_size": group_size} | ({"scale_type": "f16"} if storage in QUANTIZED else {})
