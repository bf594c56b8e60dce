"""Weights that are packed once."""

from collections.abc import Callable, Sequence
from operator import index
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, get_args

from oarlock import _core
from oarlock._arrays import BF16, F32, F64, I8, Array, DType, Operand, Out, cast, widened
from oarlock._core import as_array

GroupedStorage: TypeAlias = Literal["int8", "int6", "int5", "int4", "iq4", "fp4", "int3", "int2"]
Storage: TypeAlias = Literal["f64", "f32", "bf16", "f16", "int16", GroupedStorage, "exact"]
ScaleType: TypeAlias = Literal["f32", "f16", "e8m0"]

# The storages whose groups and rounding are the user's to choose, and their names for a message.
GROUPED = tuple(storage for storage in get_args(Storage) if _core.traits_of(storage).has_groups)
ANY_GROUPED = f"{', '.join(GROUPED[:-1])} or {GROUPED[-1]}"


class Packing(NamedTuple):
    """The library's `PackOptions`."""

    storage: str
    group_size: int = 0
    scale_type: str = "f32"
    search_scales: bool = False
    zero_points: bool = False
    calibration: Array | None = None
    vendor_format: bool = False


def rounding(
    storage: object,
    group_size: int | None,
    scale_type: ScaleType,
    search_scales: bool = False,
    zero_points: bool = False,
    calibration: Operand | None = None,
) -> Packing:
    return Packing(
        str(storage),
        index(group_size or 0),
        str(scale_type),
        bool(search_scales),
        bool(zero_points),
        None if calibration is None else packable(calibration),
    )


class Quantized(NamedTuple):
    """Element [o, i] is (values[o, i] - zero_points[o, g]) * scales[o, g] + offsets[o, g], in group g."""

    values: Array
    scales: Array
    zero_points: Array
    offsets: Array | None


class Kernel(NamedTuple):
    """What makes a packed matrix a convolution's weight. Its inputs are a group's channels at each tap."""

    shape: tuple[int, ...]
    groups: int
    transposed: bool

    @classmethod
    def of(cls, numbers: Sequence[int]) -> "Kernel | None":
        if not any(numbers):
            return None
        return cls(tuple(size for size in numbers[:3] if size), numbers[3], bool(numbers[4]))


class PackedWeight:
    """A matrix [outputs, inputs] arranged for `linear` or `convolution`. It comes from packing, or `load`.

    Any number of threads may read one. Changing it takes exclusive use.
    """

    __slots__ = ("__weakref__", "_dtype", "_is_exact", "_packed")

    def __init__(self, packed: _core.Weight, is_exact: bool = False, /) -> None:
        if not isinstance(packed, _core.Weight):
            raise TypeError("a PackedWeight is made by oarlock.pack")
        self._packed = packed
        self._dtype = packed.dtype
        self._is_exact = is_exact

    @property
    def shape(self) -> tuple[int, int]:
        """(outputs, inputs)"""
        return self._packed.shape

    @property
    def dtype(self) -> DType:
        """The type of the activations that it multiplies: float64 for f64 storage, otherwise float32."""
        return self._dtype

    @property
    def storage(self) -> str:
        """How it holds its values, such as "f32", "bf16" or "int4"."""
        return self._packed.storage

    @property
    def group_size(self) -> int | None:
        """The inputs that share a scale in integer storage, or None if all do."""
        return self._packed.group_size or None

    @property
    def kernel(self) -> Kernel | None:
        """None unless it is from `pack_convolution`."""
        return Kernel.of(self._packed.kernel)

    @property
    def nbytes(self) -> int:
        """Its size in memory and in a file."""
        return self._packed.nbytes

    @property
    def device(self) -> str:
        """Where it lives: "cpu" or "cuda:N"."""
        return self._packed.device

    @property
    def writeable(self) -> bool:
        """False for a weight from `load`. Its `copy` can be changed."""
        return not self._packed.is_read_only

    def to_dense(self, out: Out = None) -> Array:
        """The values that a layer multiplies by, in the shape that was packed."""
        return _core.unpack(self._packed, out)

    def to_quantized(self) -> "Quantized":
        """The integers, scales and zero points of a weight in integer storage, with no loss."""
        return Quantized(*_core.unpack_quantized(self._packed))

    def repack(self, weight: Operand) -> None:
        """Packs new values of the same shape in place, in the same storage and with the same rounding."""
        _core.repack(packable(weight), self._packed)

    def copy(self) -> "PackedWeight":
        """A copy that owns its memory."""
        return PackedWeight(self._packed.clone(), self._is_exact)

    def __deepcopy__(self, memo: object = None) -> "PackedWeight":
        # Unlike a pickle, a copy knows how it was rounded.
        return self.copy()

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Callable[..., "PackedWeight"], tuple[Any, ...]]:
        # The packed bytes do not say that later values must fit exactly too.
        if self._is_exact and self.kernel:
            return _restore_exact_kernel, (self.to_dense(), self.kernel.groups, self.kernel.transposed)
        if self._is_exact:
            return pack, (self.to_dense(), "exact")
        return _restore, self._packed.state()

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("a PackedWeight is not an array; multiply with oarlock.linear, or call its to_dense")

    def __repr__(self) -> str:
        kernel = f", kernel={self.kernel}" if self.kernel else ""
        return f"PackedWeight(shape={self.shape}, storage={self.storage!r}{kernel})"


def _restore(*state: Any) -> PackedWeight:
    if len(state) == 7:  # Release 0.1 had no other scales, and no offsets.
        state += ("f32", False)
    if len(state) == 9:  # Release 0.2 had no kernels.
        state += ((0,) * 5,)
    return PackedWeight(_core.restore_weight(*state))


def _restore_exact_kernel(weight: Array, groups: int, transposed: bool) -> PackedWeight:
    return PackedWeight(_core.pack_convolution(weight, "exact", groups, transposed), True)


def packable(weight: Operand) -> Array:
    array = as_array(weight)
    if array.dtype.name.startswith("float8"):
        return cast(array, BF16)  # It holds every value of each kind.
    return cast(array, F64) if array.dtype.kind in "biu" and array.dtype != I8 else array


def not_packed(operation: str, weight: object) -> TypeError:
    return TypeError(f"{operation}: the weight is {type(weight).__name__} but must come from oarlock.pack")


def pack(
    weight: Operand,
    storage: Storage | None = None,
    *,
    group_size: int | None = None,
    vendor_format: bool = False,
    scale_type: ScaleType = "f32",
    search_scales: bool = False,
    zero_points: bool = False,
    calibration: Operand | None = None,
) -> PackedWeight:
    """Packs `weight` [outputs, inputs], as checkpoints store it. Pass `weight.T` for [inputs, outputs].

    `storage` defaults to the weight's own type, or bf16 for fp8; "exact" is the narrowest that loses nothing.
    `vendor_format` asks for MKL's own, under `use(backend="mkl")`.

    The rest are for 8 bits or fewer. `group_size` inputs share a scale: by default 32, or 16 under 4 bits. It
    is a multiple of 16, or of 8 in 4 and 8 bits, or -1 for all. `scale_type` "f16" gives way to f32 if a
    scale is too small or too large for it, and "e8m0" makes fp4 MXFP4. `search_scales` tries several scales
    for each group, and `zero_points` centres its range. `calibration` is `x.T @ x` for sample activations x:
    the weight is then rounded so as to keep the layer's outputs on such activations.
    """
    name = "as_given" if storage is None else storage
    packing = rounding(name, group_size, scale_type, search_scales, zero_points, calibration)
    packed = _core.pack(packable(weight), packing._replace(vendor_format=bool(vendor_format)))
    return PackedWeight(packed, storage == "exact")


def pack_quantized(
    values: Operand,
    scales: Operand,
    zero_points: Operand | None = None,
    *,
    storage: GroupedStorage,
    group_size: int | None = None,
    scale_type: ScaleType = "f32",
    offsets: Operand | None = None,
) -> PackedWeight:
    """Packs with no loss the weight (values[o, i] - zero_points[o, g]) * scales[o, g], g = i // group_size.

    The values and zero points are int8 or uint8, one in each byte. A `group_size` of -1 means all the inputs.
    With `offsets` in place of zero points, the weight is values[o, i] * scales[o, g] + offsets[o, g].
    """
    shifts = None if offsets is None else widened(offsets, F32)
    packing = rounding(storage, group_size, scale_type)
    return PackedWeight(_core.pack_quantized(values, widened(scales, F32), zero_points, shifts, packing))
