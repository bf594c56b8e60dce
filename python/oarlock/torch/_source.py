"""The bytes behind a packed parameter, and the dense copy of them that its views share."""

import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oarlock import _core
from oarlock._weights import GROUPED, PackedWeight
from oarlock.torch import _operators as operators
from oarlock.torch._kernels import kernel_in
from oarlock.torch._packing import Form, Packed, bytes_of, pack_like, rows_of, weights_in

# A weight that is read directly this often is read by the model's own code, so its dense copy stays.
HABITUAL_READS = 3
# CPU builds of PyTorch lack it before 2.8. There, a dense copy counts as held for good.
_count_uses = getattr(torch._C, "_storage_Use_Count", None)


class Traits(NamedTuple):
    """What the packed bytes do not say."""

    dtype: torch.dtype
    arithmetic: str
    # The storage follows the values, so that nothing is ever rounded.
    is_exact: bool
    # The parameter is [inputs, outputs].
    is_transposed: bool
    # A kernel that had its channels last gives results that have.
    has_channels_last: bool = False
    parts: int = 0
    is_joined: bool = False

    @classmethod
    def of(
        cls, form: Form, dtype: torch.dtype, arithmetic: str, is_exact: bool, channels_last: bool = False
    ) -> "Traits":
        return cls(dtype, arithmetic, is_exact, form.is_transposed, channels_last, form.parts, form.is_joined)


class Source:
    """A write through PyTorch's operators is packed at once. Any other, as by NumPy or torch.distributed, is
    found by the dense copy's digest before the bytes are next read.
    """

    def __init__(self, packed: Tensor, layout: Sequence[int], traits: Traits) -> None:
        self._point_at(packed, layout)
        self.traits = traits
        self.unpackings = 0
        # Others may hold the dense copy, or may have written to it.
        self.is_lent = False
        self._dense: Tensor | None = None
        # A rounded weight that was changed keeps it, so that small steps add up.
        self._keeps_dense = False
        self._dense_digest = self._shared_digest = 0

    def __reduce__(self) -> tuple[Any, ...]:
        self.settle()
        is_private = self._keeps_dense and not self.packed.is_shared()
        return Source, (self.packed, self.layout, self.traits), self._dense if is_private else None

    def __setstate__(self, dense: Tensor) -> None:
        self._dense, self._keeps_dense = dense, True
        self._take_digests(dense)

    @property
    def form(self) -> Form:
        return Form(self.kernel, self.traits.is_transposed, self.traits.parts, self.traits.is_joined)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape(*self.layout[1:3])

    @property
    def is_traced(self) -> bool:
        return type(self.packed) is not Tensor

    @property
    def is_rounded(self) -> bool:
        return not self.traits.is_exact and self._weight().storage not in ("f32", "f64")

    def weights(self) -> list[PackedWeight]:
        """For use at once: PyTorch moves the bytes when it shares them with another process."""
        self.settle()
        return weights_in(self.packed, self.layout)

    def weight(self) -> PackedWeight:
        """The only one, or a stack's first."""
        return self.weights()[0]

    def dense(self) -> Tensor:
        if self.is_traced:
            return self._unpacked(self.packed, self.layout)
        dense = self._dense  # A thread that runs the layer may drop it meanwhile.
        with torch.inference_mode(False):
            if dense is None:
                _free_the_copies_of_recent_sources(self)
                dense = self._unpacked(self.packed, self.layout)
                self._take_digests(dense)
            elif self.packed.is_shared() or not self.is_lent:
                self._reconcile(dense)
            view = dense.new_empty(0).set_(dense.untyped_storage(), 0, self.shape)
        self._dense, self.is_lent = dense, True
        return view

    def settle(self) -> None:
        """Brings the bytes up to date, and frees the dense copy if nobody holds it."""
        if self.is_lent and not torch.compiler.is_compiling() and (dense := self._dense) is not None:
            self._reconcile(dense)
            self.is_lent = self.is_held()
            if not (self.is_lent or self._keeps_dense or self.unpackings >= HABITUAL_READS):
                self._dense = None

    def forget_dense(self) -> None:
        """Frees the dense copy unless somebody holds it, even if it is finer than the bytes."""
        self._keeps_dense, self.is_lent, self.unpackings = False, self._dense is not None, 0
        self.settle()

    def is_held(self) -> bool:
        if (dense := self._dense) is None:
            return False
        storage = dense.untyped_storage()
        own_uses = 2  # By our tensor, and by that storage object.
        return _count_uses is None or _count_uses(storage._cdata) > own_uses

    def address(self) -> int:
        self._keeps_dense = True
        return int(self.dense().data_ptr())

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
            self._take_in(dense)
        except BaseException:
            dense.copy_(before)
            raise

    def load(self, values: Tensor, saved: Packed | None) -> None:
        """Takes all new values. They are not rounded again if they came from these bytes or from `saved`."""
        self.settle()
        for packed, layout in filter(None, (saved, (self.packed, self.layout))):
            is_alike = tuple(layout[:4]) == self.layout[:4] and kernel_in(layout) == self.kernel
            is_alike &= packed.shape[:-1] == self.packed.shape[:-1]
            if is_alike and torch.equal(self._unpacked(packed, layout), values):
                with torch.inference_mode(False):
                    self._hold(packed.clone(), layout)
                break
        else:
            self._hold(*self._packed_anew(values))
        if self._dense is not None:
            self._refresh(self._dense)

    def cast(self, dtype: torch.dtype) -> "Source":
        """As `Tensor.to` would leave it."""
        self.settle()
        traits = self.traits._replace(dtype=dtype)
        if traits.is_exact:
            return Source(*pack_like(self.dense().to(dtype), self.form, "exact"), traits)
        if (dtype == torch.float64) != (self.weight().storage == "f64"):
            raise RuntimeError(
                f"a layer in {self.weight().storage} storage cannot become {dtype}; do that before convert"
            )
        return Source(self.packed, self.layout, traits)

    def successor(self, values: Tensor) -> "Source | None":
        """One that is packed alike and has `values` as its dense copy, if it can."""
        fills_its_memory = values.is_contiguous() and values.nbytes == values.untyped_storage().nbytes()
        is_alike = values.is_cpu and values.dtype == self.traits.dtype and values.dim() == len(self.shape)
        is_resizable = values.shape == self.shape or self.form == Form()
        if not (fills_its_memory and is_alike and is_resizable and values.numel()) or values.is_inference():
            return None
        source = Source(*self._packed_anew(values), self.traits)
        source._dense, source.is_lent = values.new_empty(0).set_(values), True
        source._keeps_dense = self.is_rounded and values.shape == self.shape
        source._take_digests(values)
        return source

    def _weight(self) -> PackedWeight:
        return PackedWeight(operators.borrowed(rows_of(self.packed)[0], self.layout))

    def _take_digests(self, dense: Tensor) -> None:
        self._dense_digest = digest(dense)
        self._shared_digest = digest(self.packed) if self.packed.is_shared() else 0

    def _reconcile(self, dense: Tensor) -> None:
        if digest(dense) != self._dense_digest:
            self._take_in(dense)
        elif self.packed.is_shared() and digest(self.packed) != self._shared_digest:
            self._refresh(dense)  # Another process has changed the bytes.

    def _take_in(self, dense: Tensor) -> None:
        self._hold(*(self._repacked if self.is_rounded else self._packed_anew)(dense))
        self._keeps_dense |= self.is_rounded
        self._take_digests(dense)

    def _refresh(self, dense: Tensor) -> None:
        dense.copy_(self._unpacked(self.packed, self.layout))
        self._take_digests(dense)

    def _unpacked(self, packed: Tensor, layout: Sequence[int]) -> Tensor:
        return self.form.join(
            [operators.gather_rows(row, layout, None, self.traits.dtype) for row in rows_of(packed)]
        )

    def _repacked(self, dense: Tensor) -> Packed:
        """Unlike a new packing, it leaves the values that did not change alone."""
        weights = [each.copy() for each in weights_in(self.packed, self.layout)]
        try:
            for weight, values in zip(weights, self.form.split(dense), strict=True):
                weight.repack(values)
        except ValueError:  # They need scales of another type.
            return self._packed_anew(dense)
        return bytes_of(weights, self.form)

    def _packed_anew(self, dense: Tensor) -> Packed:
        old = self._weight()
        storage: Any = "exact" if self.traits.is_exact else old.storage
        group_size = old.group_size or -1 if storage in GROUPED else None
        return pack_like(dense, self.form, storage, group_size)

    def _point_at(self, packed: Tensor, layout: Sequence[int]) -> None:
        # An exporter makes a parameter of the words, and only floats can require gradients.
        self.packed, self.words = (
            packed if packed.dtype == kind else packed.view(kind) for kind in (torch.uint8, torch.float16)
        )
        self.layout, self.kernel = tuple(layout), kernel_in(layout)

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


def digest(tensor: Tensor) -> int:
    return _core.torch_digest(operators.capsule(tensor))


_recently_unpacked: deque[weakref.ref[Source]] = deque(maxlen=4)


def _free_the_copies_of_recent_sources(newest: Source) -> None:
    """So that a loop over a model's weights does not leave all of them unpacked."""
    for reference in list(_recently_unpacked):
        if (source := reference()) and not source.is_held():
            with suppress(ValueError, RuntimeError):  # Its own next use raises the same.
                source.settle()
    _recently_unpacked.append(weakref.ref(newest))
