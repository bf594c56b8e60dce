"""Batched decompositions for arrays.py, in oarlock, numpy, torch or scipy.

    lstsq type=f64 a=1000,20,4 b=1000,20,1

A library that has no call for a whole batch loops over it. One that has several ways gets the fastest.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from protocol import Fields, Trial, seconds_per_call, trial_of

Array = NDArray[Any]
Way = Callable[[], Any]
DTYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}
AS_IN_NUMPY = ("solve", "inv", "det", "cholesky", "qr", "eigh", "eig", "svdvals", "pinv")


def series(a: Array) -> Array:
    return functools.reduce(lambda total, k: np.eye(len(a)) + a @ total / k, range(40, 0, -1), np.eye(len(a)))


# From a, b and the results: two things that should be equal.
CHECKS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "solve": lambda a, b, x: (a @ x, b),
    "lu_solve": lambda a, b, x: (a @ x, b),
    "solve_triangular": lambda a, b, x: (np.tril(a) @ x, b),
    "inv": lambda a, b, x: (a @ x, np.eye(len(a))),
    "det": lambda a, b, x: (x, np.prod(np.linalg.eigvals(a))),
    "cholesky": lambda a, b, x: (x @ x.conj().T, a),
    "qr": lambda a, b, q, r: (q @ r, a),
    "eigh": lambda a, b, w, v: (v * w, a @ v),
    "generalized_eigh": lambda a, b, w, v: (b @ v * w, a @ v),
    "eig": lambda a, b, w, v: (v * w, a @ v),
    "svd": lambda a, b, u, s, vh: (u * s @ vh, a),
    "svdvals": lambda a, b, s: (np.linalg.norm(s), np.linalg.norm(a)),
    "pinv": lambda a, b, x: (a @ (x @ a), a),
    "lstsq": lambda a, b, x: (a.conj().T @ a @ x, a.conj().T @ b),
    "pinv_product": lambda a, b, x: (a.conj().T @ a @ x, a.conj().T @ b),
    "expm": lambda a, b, x: (x, series(a)),
}


def operands(operation: str, fields: Fields) -> tuple[Array, Array]:
    random, dtype = np.random.default_rng(1), DTYPES[fields["type"]]

    def draw(name: str) -> Array:
        real, imaginary = random.uniform(-1, 1, (2, *map(int, fields.get(name, "1,1").split(","))))
        return np.asarray(real + 1j * imaginary if fields["type"][0] == "c" else real, dtype)

    def definite(x: Array) -> Array:
        return np.asarray(x + x.conj().mT + 3 * x.shape[-1] * np.eye(x.shape[-1]), dtype)

    a, b = draw("a"), draw("b")
    if operation in ("cholesky", "solve_triangular"):
        return definite(a), b
    if operation.endswith("eigh"):
        return a + a.conj().mT, definite(b)
    return a, b


def oarlock_ways(operation: str, a: Array, b: Array) -> list[Way]:
    linalg = importlib.import_module("oarlock.linalg")
    factors = linalg.lu_factor(a) if operation == "lu_solve" else None
    ways: dict[str, Way] = {
        "lu_solve": lambda: linalg.lu_solve(factors, b),
        "solve_triangular": lambda: linalg.solve_triangular(a, b, lower=True),
        "generalized_eigh": lambda: linalg.eigh(a, b),
        "svd": lambda: linalg.svd(a, full_matrices=False),
        "lstsq": lambda: linalg.lstsq(a, b)[0],
        "pinv_product": lambda: linalg.matmul(linalg.pinv(a), b),
        "expm": lambda: linalg.expm(a),
    }
    return [ways[operation]]


def numpy_ways(operation: str, a: Array, b: Array) -> list[Way]:
    def generalized_eigh() -> tuple[Array, Array]:
        root = np.linalg.inv(np.linalg.cholesky(b)).conj().mT
        values, vectors = np.linalg.eigh(root.conj().mT @ a @ root)
        return values, root @ vectors

    ways: dict[str, list[Way]] = {
        "generalized_eigh": [generalized_eigh],
        "svd": [lambda: np.linalg.svd(a, full_matrices=False)],
        "lstsq": [
            lambda: np.array([np.linalg.lstsq(*system)[0] for system in zip(a, b, strict=True)]),
            lambda: np.linalg.pinv(a) @ b,
        ],
    }
    return ways.get(operation, [])


def torch_ways(operation: str, a: Any, b: Any) -> list[Way]:
    linalg = importlib.import_module("torch").linalg
    ways: dict[str, list[Way]] = {
        "svd": [lambda: linalg.svd(a, full_matrices=False)],
        "lstsq": [lambda: linalg.lstsq(a, b)[0], lambda: linalg.lstsq(a, b, driver="gels")[0]],
        "expm": [lambda: linalg.matrix_exp(a)],
    }
    return ways.get(operation, [])


def scipy_ways(operation: str, a: Array, b: Array) -> list[Way]:
    linalg = importlib.import_module("scipy.linalg")
    factors = linalg.lu_factor(a) if operation == "lu_solve" else None
    ways: dict[str, list[Way]] = {
        "lu_solve": [lambda: linalg.lu_solve(factors, b, check_finite=False)],
        "solve_triangular": [lambda: linalg.solve_triangular(a, b, lower=True, check_finite=False)],
        "expm": [lambda: linalg.expm(a)],
    }
    return ways.get(operation, [])


OWN_WAYS = {"oarlock": oarlock_ways, "numpy": numpy_ways, "torch": torch_ways, "scipy": scipy_ways}


def error_of(operation: str, a: Array, b: Array, result: Any) -> float:
    """Of the batch's first member, relative to the norm of what was expected."""
    batch_rank = max(a.ndim, b.ndim) - 2
    first = (0,) * batch_rank
    results = [np.asarray(part)[first] for part in (result if isinstance(result, tuple) else [result])]
    found, expected = CHECKS[operation](*(x[(0,) * (x.ndim - 2)] for x in (a, b)), *results)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def decomposition(library: str, operation: str, fields: Fields) -> Trial | None:
    a, b = operands(operation, fields)
    module = importlib.import_module(library)
    given = [module.from_numpy(x) if library == "torch" else x for x in (a, b)]
    if operation in AS_IN_NUMPY:
        ways: list[Way] = [
            functools.partial(getattr(module.linalg, operation), *given[: 1 + ("b" in fields)])
        ]
    else:
        ways = OWN_WAYS[library](operation, *given)
    if not ways:
        return None
    way = min(ways, key=lambda way: seconds_per_call(way, 0.003)) if len(ways) > 1 else ways[0]
    return trial_of(way, error_of(operation, a, b, way()))


def decompositions(library: str) -> dict[str, Callable[[Fields], Trial | None]]:
    return {operation: functools.partial(decomposition, library, operation) for operation in CHECKS}
