"""Products in the library that the argument names: oarlock, numpy or torch. Each allocates its result.

    matmul|linear|backward type=f32 a=5,3,4 b=4,2 layouts=CT

All three give a @ b; for the last two, Oarlock packs b beforehand. A layout is a letter for each operand:
C is row-major, T has its last two axes swapped in memory, P has padded rows, S takes every other element of
a row, and A makes b the transpose of a itself.
"""

import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from decompositions import decompositions
from numpy.typing import NDArray
from protocol import Fields, Trial, serve, trial_of

Array = NDArray[Any]
NAME = sys.argv[1]
library = importlib.import_module(NAME)
DTYPES: dict[str, Any] = {
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
    "c128": np.complex128,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "i8": np.int8,
}


@functools.cache
def random_numbers(dtype: str, seed: int) -> Array:
    real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, 100_003))
    values = real * 127 if dtype == "i8" else real + 1j * imaginary if dtype[0] == "c" else real
    return np.asarray(values, DTYPES[dtype])


def operand(dtype: str, shape: tuple[int, ...], layout: str, seed: int) -> Array:
    *outer, last = shape
    if layout == "T" and outer:
        return operand(dtype, (*outer[:-1], last, outer[-1]), "C", seed).mT
    if layout == "P":
        return operand(dtype, (*outer, last + 5), "C", seed)[..., :last]
    if layout == "S":
        return operand(dtype, (*outer, 2 * last), "C", seed)[..., ::2]
    numbers = random_numbers(dtype, seed)
    values = np.resize(numbers[: math.prod(shape)], shape)
    # Aligned alike for every contender.
    memory = np.empty(values.nbytes + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][: values.nbytes].view(values.dtype).reshape(shape)
    aligned[...] = values
    return aligned


def as_tensor(array: Array) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return library.from_numpy(array.view(np.int16)).view(library.bfloat16)
    return library.from_numpy(array)


def product_call(operation: str, a: Array, b: Array) -> Callable[[], Any]:
    is_int8 = a.dtype == np.int8
    if NAME == "torch":
        return functools.partial(library._int_mm if is_int8 else library.matmul, as_tensor(a), as_tensor(b))
    if NAME == "oarlock" and operation == "linear":
        return functools.partial(library.linear, a, library.pack(b.T))
    if NAME == "oarlock" and operation == "backward":
        return functools.partial(library.linear_transposed, a, library.pack(b))
    return functools.partial(library.matmul, a, b, **({"dtype": np.int32} if is_int8 else {}))


def error_of(result: Any, a: Array, b: Array) -> float:
    """The largest among sampled elements, relative to the sum of their terms' magnitudes."""
    if NAME == "torch":
        result = (result.float() if result.dtype == library.bfloat16 else result).numpy()
    left, right = np.atleast_2d(a), np.atleast_2d(b.T if b.ndim == 1 else b.mT)
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-2])
    *batch, row, column = np.unravel_index(np.linspace(0, math.prod(shape) - 1, 11).astype(int), shape)
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    rows, columns = (
        side[(*batch, index)] if side.ndim > 2 else side[index]
        for side, index in ((left, row), (right, column))
    )
    terms = rows.astype(wide) * columns.astype(wide)
    errors = np.abs(np.reshape(result, shape)[(*batch, row, column)].astype(wide) - terms.sum(1))
    # The floor excuses a tiny f16 result, which is subnormal.
    return float(np.max(errors / np.maximum(np.abs(terms).sum(1), 1e-3)))


def product(operation: str, fields: Fields) -> Trial:
    a, b = (
        operand(fields["type"], tuple(map(int, fields[name].split(","))), fields["layouts"][seed], seed)
        for seed, name in enumerate("ab")
    )
    if fields["layouts"][1] == "A":
        b = a.mT
    call = product_call(operation, a, b)
    return trial_of(call, error_of(call(), a, b))


if __name__ == "__main__":
    serve(
        f"{NAME} {library.__version__}",
        {name: functools.partial(product, name) for name in ("matmul", "linear", "backward")}
        | decompositions(NAME),
    )
