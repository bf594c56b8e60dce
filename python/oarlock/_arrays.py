"""What counts as an array, and how its type is chosen."""

import re
from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock import _core
from oarlock._core import as_array


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


Operand: TypeAlias = ArrayLike | SupportsDLPack
Array: TypeAlias = NDArray[Any]
Out: TypeAlias = Array | SupportsDLPack | None
DType: TypeAlias = np.dtype[Any]

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
C64, C128 = np.dtype(np.complex64), np.dtype(np.complex128)
I8, U8, I32, I64 = map(np.dtype, (np.int8, np.uint8, np.int32, np.int64))


def cast(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else array.astype(dtype)


def widened(value: Operand, dtype: DType) -> Array:
    """Converts narrower arrays, integers and Python's numbers. The library refuses the rest."""
    array = as_array(value)
    given = array.dtype
    if given is dtype:
        return array
    is_untyped = isinstance(value, list | tuple | float) and given.kind == "f"
    return cast(array, dtype) if is_untyped or given.kind in "biu" or np.can_cast(given, dtype) else array


def indices(name: str, value: Operand, dtype: DType = I64) -> Array:
    array = as_array(value)
    if array.dtype.kind not in "iu" and 0 not in array.shape:
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if isinstance(array, np.ndarray) and array.size and not np.can_cast(array.dtype, dtype):
        for extreme in (int(array.min()), int(array.max())):
            if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                raise IndexError(f"{name} hold {extreme}, which is out of range")
    return cast(array, dtype)


def like(source: object, result: Array) -> Array:
    """Gives a result the ndarray subclass of its source, as NumPy does."""
    if type(source) is not np.ndarray and isinstance(source, np.ndarray) and isinstance(result, np.ndarray):
        return source.__array_wrap__(result)
    return result


def transfer(array: Operand, device: str) -> Array:
    """Copies an array to "cpu", as a NumPy array, or to "cuda" or "cuda:N", as a `DeviceArray`."""
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,9}))?", device)
    if match is None:
        raise ValueError(f"transfer: device is {device!r} but must be 'cpu', 'cuda' or 'cuda:N'")
    return _core.transfer(as_array(array), None if device == "cpu" else int(match[1] or 0))
