"""`numpy.linalg` on Oarlock's batched decompositions.

The last two axes are the matrix, and those before them broadcast. Every decomposition also takes:

out: an array for the result, or a tuple with an array or None for each of several.
errors: "raise" raises `LinAlgError` for the first matrix that fails; "nan" gives such matrices NaN results.

The functions that Oarlock has no kernel for, such as `norm`, are NumPy's own.
"""

from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.linalg import (
    LinAlgError,
    cond,
    cross,
    diagonal,
    matrix_norm,
    matrix_power,
    matrix_rank,
    matrix_transpose,
    multi_dot,
    norm,
    outer,
    tensordot,
    tensorinv,
    tensorsolve,
    trace,
    vecdot,
    vector_norm,
)
from numpy.linalg import qr as numpy_qr
from numpy.typing import ArrayLike

from oarlock import _core
from oarlock._arrays import C64, C128, F32, F64, I32, Array, DType, Operand, Out, cast, indices, like
from oarlock._core import as_array
from oarlock._products import matmul

__all__ = [
    "EigResult",
    "EighResult",
    "LinAlgError",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cholesky_solve",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_inv",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

Errors: TypeAlias = Literal["raise", "nan"]
Outs: TypeAlias = tuple[Out, ...] | None

_NOT_GIVEN: Any = object()
_TRANS_NAMES: dict[int | str, str] = {0: "N", 1: "T", 2: "C"}


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@lru_cache
def _common_type(*dtypes: DType) -> DType:
    native = [F64 if dtype.kind in "biu" else dtype.newbyteorder("=") for dtype in dtypes]
    for dtype in native:
        if dtype not in (F32, F64, C64, C128):
            raise TypeError(f"array type {dtype.name} is unsupported in linalg")
    return np.dtype(np.result_type(*native).char)


def _matrices(a: Operand) -> Array:
    array = as_array(a)
    return cast(array, _common_type(array.dtype))


def _system(a: Operand, b: Operand) -> tuple[Array, Array]:
    left, right = as_array(a), as_array(b)
    dtype = _common_type(left.dtype, right.dtype)
    return cast(left, dtype), cast(right, dtype)


def _is_upper(uplo: str) -> bool:
    if uplo.upper() not in ("L", "U"):
        raise ValueError(f"UPLO is {uplo!r} but must be 'L' or 'U'")
    return uplo.upper() == "U"


def _from_lower_triangle(a: Array) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"a has shape {a.shape}, but a Hermitian matrix is square")
    strict = np.tril(a, -1)
    whole: Array = strict + strict.conj().mT + np.triu(np.tril(a)).real
    return whole


def solve(a: Operand, b: Operand, *, out: Out = None, errors: Errors = "raise") -> Array:
    """The x for which a @ x = b. A 1-D b is one vector; any other is a stack of matrices."""
    return like(b, *_core.solve(*_system(a, b), out, errors))


def inv(a: Operand, *, out: Out = None, errors: Errors = "raise") -> Array:
    """The inverse."""
    return like(a, *_core.inv(_matrices(a), out, errors))


def det(a: Operand, *, out: Out = None, errors: Errors = "raise") -> Any:
    """The determinant."""
    return _core.det(_matrices(a), out, errors)[0]


def slogdet(a: Operand, *, out: Outs = None, errors: Errors = "raise") -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return SlogdetResult(*_core.slogdet(_matrices(a), out, errors))


def lu_factor(a: Operand, *, out: Outs = None, errors: Errors = "raise") -> tuple[Array, Array]:
    """L and U in one matrix, and the pivots, as in SciPy: row i was swapped with row pivots[i]."""
    factors, pivots = _core.lu_factor(_matrices(a), out, errors)
    return factors, pivots


def lu_solve(
    lu_and_pivots: tuple[Operand, Operand], b: Operand, *, out: Out = None, errors: Errors = "raise"
) -> Array:
    """`solve`, given the result of `lu_factor`."""
    factors, pivots = lu_and_pivots
    factors, sides = _system(factors, b)
    return like(b, *_core.lu_solve(factors, indices("pivots", pivots, I32), sides, out, errors))


def lu_inv(lu_and_pivots: tuple[Operand, Operand], *, out: Out = None, errors: Errors = "raise") -> Array:
    """`inv`, given the result of `lu_factor`."""
    factors, pivots = lu_and_pivots
    return _core.lu_inv(_matrices(factors), indices("pivots", pivots, I32), out, errors)[0]


def cholesky(a: Operand, /, *, upper: bool = False, out: Out = None, errors: Errors = "raise") -> Array:
    """The L for which a = L @ Lᴴ, from the lower triangle; or the U for which a = Uᴴ @ U, from the upper."""
    return like(a, *_core.cholesky(_matrices(a), bool(upper), out, errors))


def cholesky_solve(
    factor: Operand, b: Operand, upper: bool = False, *, out: Out = None, errors: Errors = "raise"
) -> Array:
    """`solve`, given the result of `cholesky`."""
    return like(b, *_core.cholesky_solve(*_system(factor, b), bool(upper), out, errors))


def solve_triangular(
    a: Operand,
    b: Operand,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool | None = None,
    unit_diagonal: bool = False,
    *,
    upper: bool | None = None,
    out: Out = None,
    errors: Errors = "raise",
) -> Array:
    """`solve` for a triangular a, or with `trans` for its transpose (1, "T") or its adjoint (2, "C").

    Either `lower` or `upper` names the triangle of a, by default the upper. The other triangle is never
    read, nor a unit diagonal.
    """
    if lower is not None and upper is not None:
        raise ValueError("solve_triangular: give `lower` or `upper`, not both")
    is_upper = not lower if upper is None else bool(upper)
    name = _TRANS_NAMES.get(trans, str(trans))
    return like(b, *_core.solve_triangular(*_system(a, b), is_upper, bool(unit_diagonal), name, out, errors))


@overload
def qr(
    a: Operand, mode: Literal["reduced", "complete"] = ..., *, out: Outs = ..., errors: Errors = ...
) -> QRResult: ...
@overload
def qr(a: Operand, mode: Literal["r"], *, out: Out = ..., errors: Errors = ...) -> Array: ...
@overload
def qr(a: Operand, mode: Literal["raw"]) -> tuple[Array, Array]: ...
def qr(a: Any, mode: Any = "reduced", *, out: Out | Outs = None, errors: Errors = "raise") -> Any:
    """Q, with orthonormal columns, and the triangular R. "complete" makes Q square, and "r" gives R alone.

    The mode "raw" is NumPy's own.
    """
    if mode not in ("reduced", "complete", "r"):
        if out is not None:
            raise ValueError(f"qr: mode {mode!r} takes no out")
        return numpy_qr(a, mode)
    full, with_q = mode == "complete", mode != "r"
    factors = [like(a, factor) for factor in _core.qr(_matrices(a), full, with_q, out, errors)]
    return factors[0] if mode == "r" else QRResult(*factors)


def _eigh(
    a: Operand,
    b: Operand | str | None,
    uplo: str | None,
    lower: bool | None,
    out: Out | Outs,
    errors: Errors,
    *,
    with_vectors: bool,
) -> list[Array]:
    # NumPy's second argument is UPLO, and SciPy's is b.
    if isinstance(b, str) + (uplo is not None) + (lower is not None) > 1:
        raise ValueError("the triangle is named twice: give one of `UPLO` and `lower`")
    if isinstance(b, str):
        b, uplo = None, b
    upper = _is_upper(uplo) if uplo is not None else lower is not None and not lower
    if b is None:
        return _core.eigh(_matrices(a), upper, with_vectors, out, errors)
    return _core.generalized_eigh(*_system(a, b), upper, with_vectors, out, errors)


@overload
def eigh(
    a: Operand,
    b: Operand | str | None = ...,
    *,
    UPLO: str | None = ...,
    lower: bool | None = ...,
    eigvals_only: Literal[False] = ...,
    out: Outs = ...,
    errors: Errors = ...,
) -> EighResult: ...
@overload
def eigh(
    a: Operand,
    b: Operand | str | None = ...,
    *,
    UPLO: str | None = ...,
    lower: bool | None = ...,
    eigvals_only: Literal[True],
    out: Out = ...,
    errors: Errors = ...,
) -> Array: ...
def eigh(
    a: Operand,
    b: Operand | str | None = None,
    *,
    UPLO: str | None = None,
    lower: bool | None = None,
    eigvals_only: bool = False,
    out: Out | Outs = None,
    errors: Errors = "raise",
) -> EighResult | Array:
    """Ascending eigenvalues and columns of eigenvectors, from one triangle of a symmetric or Hermitian a.

    With a positive definite b they solve a @ v = w * b @ v, and vᴴ @ b @ v = 1. The triangle is the lower,
    unless NumPy's `UPLO`, which may stand in b's place, or SciPy's `lower` says otherwise.
    """
    results = _eigh(a, b, UPLO, lower, out, errors, with_vectors=not eigvals_only)
    return results[0] if eigvals_only else EighResult(results[0], like(a, results[1]))


def eigvalsh(
    a: Operand,
    b: Operand | str | None = None,
    *,
    UPLO: str | None = None,
    lower: bool | None = None,
    out: Out = None,
    errors: Errors = "raise",
) -> Array:
    """The eigenvalues of `eigh` alone."""
    return _eigh(a, b, UPLO, lower, out, errors, with_vectors=False)[0]


def _eig(a: Operand, out: Out | Outs, errors: Errors, *, with_vectors: bool) -> list[Array]:
    matrices = _matrices(a)
    results = _core.eig(matrices, with_vectors, out, errors)
    # A failed matrix's NaN leaves the others real.
    if out is None and matrices.dtype.kind == "f" and not (results[0].imag > 0).any():
        return [result.real.copy() for result in results]
    return results


def eig(a: Operand, *, out: Outs = None, errors: Errors = "raise") -> EigResult:
    """Eigenvalues and columns of right eigenvectors: real if a and all the values are, except in `out`."""
    values, vectors = _eig(a, out, errors, with_vectors=True)
    return EigResult(values, like(a, vectors))


def eigvals(a: Operand, *, out: Out = None, errors: Errors = "raise") -> Array:
    """The eigenvalues of `eig` alone."""
    return _eig(a, out, errors, with_vectors=False)[0]


@overload
def svd(
    a: Operand,
    full_matrices: bool = ...,
    compute_uv: Literal[True] = ...,
    hermitian: bool = ...,
    *,
    out: Outs = ...,
    errors: Errors = ...,
) -> SVDResult: ...
@overload
def svd(
    a: Operand,
    full_matrices: bool = ...,
    *,
    compute_uv: Literal[False],
    hermitian: bool = ...,
    out: Out = ...,
    errors: Errors = ...,
) -> Array: ...
def svd(
    a: Operand,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    out: Out | Outs = None,
    errors: Errors = "raise",
) -> SVDResult | Array:
    """a = U @ diag(S) @ Vh, with S descending. `hermitian` reads only the lower triangle."""
    matrices = _from_lower_triangle(_matrices(a)) if hermitian else _matrices(a)
    if not compute_uv:
        return _core.svdvals(matrices, out, errors)[0]
    u, s, vh = _core.svd(matrices, bool(full_matrices), out, errors)
    return SVDResult(like(a, u), s, like(a, vh))


def svdvals(x: Operand, /, *, out: Out = None, errors: Errors = "raise") -> Array:
    """The singular values, descending."""
    return _core.svdvals(_matrices(x), out, errors)[0]


def pinv(
    a: Operand,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = _NOT_GIVEN,
    out: Out = None,
    errors: Errors = "raise",
) -> Array:
    """The pseudo-inverse. Singular values up to `rcond`, or `rtol`, times the largest count as 0.

    The default is 1e-15 in double precision. In single, or with `rtol=None`, it is max(m, n) * epsilon.
    """
    matrices = _from_lower_triangle(_matrices(a)) if hermitian else _matrices(a)
    if rtol is not _NOT_GIVEN:
        if rcond is not None:
            raise ValueError("`rtol` and `rcond` can't be both set.")
        rcond = rtol
    elif rcond is None and matrices.dtype in (F64, C128):
        rcond = 1e-15
    if rcond is None:
        return like(a, *_core.pinv(matrices, rcond, out, errors))
    limits = np.asarray(rcond, F64)
    if limits.ndim == 0:
        return like(a, *_core.pinv(matrices, max(float(limits), 0), out, errors))

    u, s, vh = _core.svd(matrices, full=False, out=None, errors=errors)
    is_dropped = s <= np.maximum(limits[..., None], 0) * s[..., :1]
    inverted = np.where(is_dropped, 0, 1 / np.where(is_dropped, 1, s))
    return like(a, matmul(vh.conj().mT * inverted[..., None, :], u.conj().mT, out))


def lstsq(
    a: Operand,
    b: Operand,
    rcond: float | None = None,
    driver: Literal["gelsd", "gelss", "gelsy", "gels"] = "gelsd",
    *,
    out: Outs = None,
    errors: Errors = "raise",
) -> tuple[Array, Array, Any, Array]:
    """The shortest x that minimises |b - a @ x|, the squared residuals, the rank and the singular values.

    Singular values up to `rcond` times the largest count as 0; the default is max(m, n) * epsilon. A result
    that the shape or the driver does not give has a last axis of length 0.
    """
    matrices, sides = _system(a, b)
    if rcond is not None and rcond < 0:
        rcond = float(np.finfo(matrices.dtype).epsneg)
    x, residuals, rank, s = _core.lstsq(matrices, sides, rcond, driver, out, errors)
    # NumPy takes one matrix, and withholds its residuals if its rank is short.
    if out is None and isinstance(rank, np.integer) and 0 <= rank < matrices.shape[1]:
        residuals = residuals[:0]
    return like(b, x), like(b, residuals), rank, s


def expm(A: Operand, *, out: Out = None, errors: Errors = "raise") -> Array:
    """The matrix exponential. As in SciPy, a single number counts as a matrix of order 1."""
    matrices = _matrices(A)
    if matrices.ndim < 2 and matrices.size == 1:
        matrices = matrices.reshape(1, 1)
    return like(A, *_core.expm(matrices, out, errors))
