"""Products of plain arrays."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import matmul as numpy_matmul
from numpy import ndarray
from numpy.typing import DTypeLike

from oarlock import _core
from oarlock._arrays import (
    BF16,
    C64,
    C128,
    F16,
    F32,
    F64,
    I8,
    I32,
    U8,
    Array,
    DType,
    Operand,
    Out,
    cast,
    like,
)
from oarlock._core import as_array

SUMMED_IN_F32 = (F32, BF16, F16)
# What NumPy gives for two operands of one of these types.
OTHER_RESULTS: dict[np.dtype[Any], np.dtype[Any]] = {F16: F16, BF16: F32, C64: C64, C128: C128}


@lru_cache
def _operand_types(a: DType, b: DType, result: DType) -> tuple[DType, DType] | None:
    """The types in which the library multiplies these for this result, or None if it cannot."""
    if result in SUMMED_IN_F32:
        return (
            a if a in (BF16, F16) and result in (a, F32) else result,
            b if b in (BF16, F16) and result in (b, F32) else result,
        )
    if result in (F64, C64, C128):
        return result, result
    return (a, b) if result == I32 and a in (I8, U8) and b == I8 else None


@lru_cache
def _numpy_result_type(a: DType, b: DType, dtype: DType | None) -> DType:
    if dtype == BF16:  # NumPy has no loop for it, so float32's decides what may be cast.
        _numpy_result_type(a, b, F32)
        return BF16
    result: DType = numpy_matmul.resolve_dtypes((a, b, None), signature=(None, None, dtype))[2]
    return result


def matmul(
    x1: Operand, x2: Operand, /, out: Out = None, *, dtype: DTypeLike | None = None, **options: Any
) -> Array:
    """`numpy.matmul`: leading axes broadcast; a 1-D operand is a row on the left or a column on the right.

    Oarlock multiplies floats and complex numbers, and int8 or uint8 by int8 with `dtype=int32`.
    Other types, and calls with NumPy's other keywords, go to NumPy.
    """
    if type(x1) is ndarray and type(x2) is ndarray and out is None and dtype is None and not options:
        # Working out the types would take longer than a small product.
        same = x1.dtype
        if same is x2.dtype and (same is F32 or same is F64):
            return _core.matmul(x1, x2, same)
        if same is x2.dtype and same in OTHER_RESULTS:
            return _core.matmul(x1, x2, OTHER_RESULTS[same])
    a, b = as_array(x1), as_array(x2)
    result = _numpy_result_type(a.dtype, b.dtype, None if dtype is None else np.dtype(dtype))
    types = _operand_types(a.dtype, b.dtype, result)
    if isinstance(out, tuple):
        (out,) = out
    if types is None or options:
        options |= {"dtype": dtype, "out": None if out is None else as_array(out)}
        by_numpy: Array = numpy_matmul(a, b, **options)
        return by_numpy
    product = _core.matmul(cast(a, types[0]), cast(b, types[1]), result, out)
    return like(b if type(a) is ndarray else a, product) if out is None else product


def product_operands(a: Operand, b: Operand, out: Out) -> tuple[Array, Array, DType]:
    """The operands of a product with the library's types, and the type of its result."""
    left, right = as_array(a), as_array(b)
    if left.dtype in (I8, U8) and right.dtype == I8:
        return left, right, I32
    if left.dtype in SUMMED_IN_F32 and right.dtype in SUMMED_IN_F32:
        wanted = None if out is None else as_array(out).dtype
        if wanted is not None and wanted in SUMMED_IN_F32:
            return left, right, wanted
        return left, right, left.dtype if left.dtype == right.dtype else F32
    result = np.result_type(*(F32 if side.dtype == BF16 else side.dtype for side in (left, right)), F32)
    return cast(left, result), cast(right, result), result


def gemm(a: Operand, b: Operand, *, alpha: complex = 1, beta: complex = 0, out: Out = None) -> Array:
    """alpha * a @ b + beta * out, with the shapes of `matmul` and the types of a BLAS.

    float32, bfloat16 and float16 may be mixed, in `out` too, and are summed in float32. int8 or uint8 by int8
    gives exact int32, or an `OverflowError`. Other integers become floats.
    """
    a, b, dtype = product_operands(a, b, out)
    return _core.matmul(a, b, dtype, out, alpha, beta)


def grouped_gemm(
    pairs: Iterable[tuple[Operand, Operand]],
    *,
    alpha: complex = 1,
    beta: complex = 0,
    out: Sequence[Out] | None = None,
) -> list[Array]:
    """`gemm` on each pair of matrices, each with its own shape, shared among threads by their work."""
    pairs = list(pairs)
    outs = [None] * len(pairs) if out is None else out
    if len(outs) != len(pairs):
        raise ValueError(f"grouped_gemm: there are {len(pairs)} pairs but out holds {len(outs)}")
    products = [(*product_operands(a, b, c), c) for (a, b), c in zip(pairs, outs, strict=True)]
    return _core.grouped_gemm(products, alpha, beta)
