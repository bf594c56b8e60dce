"""Hard matrices through the lanes and, in the corner of a larger one, through the blocks and LAPACK.

Every path must keep the same promises, which are judged in extended precision.
"""

import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oarlock import linalg

TYPES = [np.float32, np.float64, np.complex64, np.complex128]
LARGE = 50
ORDERS = (2, 6, 11)


def wide(a):
    return np.asarray(a).astype(np.clongdouble if np.iscomplexobj(a) else np.longdouble)


def largest(a):
    return np.abs(wide(a)).max(axis=(-2, -1), keepdims=True)


def hard_matrices(dtype, n, headroom):
    """The largest elements leave the results room to be `headroom` times as large."""
    random, info = np.random.default_rng(n), np.finfo(dtype)

    def dense():
        parts = random.uniform(-1, 1, (2, n, n))
        return wide(parts[0] + 1j * parts[1] if info.dtype != dtype else parts[0])

    def scales(share):
        return np.ldexp(np.longdouble(1), random.integers(share * info.minexp, -share * info.minexp, n))

    ends = (info.max / np.longdouble(headroom), info.smallest_normal, info.smallest_normal / 256)
    return np.array(
        [
            *(dense() * scales(0.4)[:, None] for _ in range(2)),
            *(dense() * scales(0.4) for _ in range(2)),
            dense() * scales(0.2)[:, None] * scales(0.2),
            *(dense() * end for end in ends),
            *(dense() * (random.random((n, n)) < 0.3) for _ in range(3)),
            *(wide(random.random((n, n)) < share) for share in (0.15, 0.25, 0.25, 0.5)),
        ]
    ).astype(dtype)


class Path:
    def __init__(self, name, dtype):
        self.is_embedded, self.dtype = name != "lanes", dtype
        self.epsilon, self.tiny = (wide(x) for x in (np.finfo(dtype).eps, np.finfo(dtype).smallest_subnormal))

    def embed(self, a, columns=True):
        """The rest of the diagonal is as large as the largest element."""
        if not self.is_embedded:
            return a
        whole = np.zeros((len(a), LARGE, LARGE if columns else a.shape[-1]), a.dtype)
        if columns:
            whole[:, range(LARGE), range(LARGE)] = np.maximum(largest(a)[..., 0] / 2, self.tiny)
        whole[:, : a.shape[1], : a.shape[2]] = a
        return whole

    def matrices(self, hermitian=False, headroom=64):
        for n in ORDERS:
            a = hard_matrices(self.dtype, n, headroom)
            yield (
                n,
                self.embed(
                    np.tril(a, -1) + np.tril(a, -1).conj().mT + np.triu(np.tril(a)).real if hermitian else a
                ),
            )

    def assert_small(self, error, scale, underflow=1):
        bound = 4 * error.shape[-2] * (self.epsilon * scale + self.tiny * underflow)
        assert np.nonzero(~(np.abs(error) <= bound).all(axis=(-2, -1)))[0].tolist() == []

    def assert_orthonormal(self, q):
        self.assert_small(q.conj().mT @ q - np.eye(q.shape[-1]), 2)


@pytest.fixture(params=[(name, dtype) for name in ("lanes", "large", "lapack") for dtype in TYPES], ids=str)
def path(request):
    name, dtype = request.param
    if name == "large" and np.dtype(dtype).kind == "c":
        pytest.skip("large complex matrices go to LAPACK")
    with oarlock.use(lapack="openblas" if name == "lapack" else "native"), np.errstate(all="ignore"):
        yield Path(name, dtype)


def factored(a, n):
    """Pᵀ·L and U of the corner."""
    factors, pivots = linalg.lu_factor(a)
    lower = np.tril(wide(factors[:, :n, :n]), -1) + np.eye(n)
    assert np.abs(lower).max() <= (1.42 if np.iscomplexobj(a) else 1.001)
    for rows, swaps in zip(lower, pivots, strict=True):
        for i in reversed(range(n)):
            rows[[i, swaps[i]]] = rows[[swaps[i], i]]
    return lower, np.triu(wide(factors[:, :n, :n]))


def test_lu_and_solves_err_by_the_size_of_each_row(path):
    for n, a in path.matrices(headroom=1024):
        corner, (lower, upper) = wide(a[:, :n, :n]), factored(a, n)
        sizes = np.abs(lower) @ np.abs(upper)
        path.assert_small(lower @ upper - corner, sizes)

        is_regular = (np.diagonal(upper, axis1=1, axis2=2) != 0).all(axis=1)
        for columns in (1, 3):
            b = (corner @ np.cos(np.arange(n * columns)).reshape(n, columns)).astype(a.dtype)
            x = wide(linalg.solve(a, path.embed(b, columns=False), errors="nan"))[:, :n]
            assert_array_equal(np.isnan(x).any(axis=(1, 2)), ~is_regular)
            error, scale = corner @ x - b, sizes @ np.abs(x)
            path.assert_small(error[is_regular], scale[is_regular], n * (1 + largest(x[is_regular])))


def test_cholesky_errs_by_the_size_of_each_row(path):
    for n in ORDERS:
        a = wide(hard_matrices(path.dtype, n, 4))
        rows = np.sqrt(np.abs(a).max(axis=2, keepdims=True) + 64 * path.tiny)
        unit = a / rows**2
        gram = (unit @ unit.conj().mT / n + np.eye(n)) * rows * rows.mT
        a = path.embed(gram.astype(path.dtype))
        for upper in (False, True):
            factor = wide(linalg.cholesky(a, upper=upper))[:, :n, :n]
            lower = factor.conj().mT if upper else factor
            path.assert_small(lower @ lower.conj().mT - a[:, :n, :n], 2 * rows * rows.mT)


def test_qr_errs_by_the_size_of_each_column(path):
    for _, a in path.matrices(headroom=5):
        q, r = map(wide, linalg.qr(a))
        path.assert_orthonormal(q)
        path.assert_small(q @ r - a, np.abs(wide(a)).sum(axis=1, keepdims=True))


@pytest.mark.parametrize("triangle", "LU")
def test_eigh(path, triangle):
    for n, a in path.matrices(hermitian=True, headroom=16):
        values, vectors = map(wide, linalg.eigh(a, triangle))
        path.assert_orthonormal(vectors)
        path.assert_small(a @ vectors - vectors * values[:, None], n * largest(a))
        path.assert_small((linalg.eigvalsh(a, triangle) - values)[..., None], n * largest(a))


def test_eig(path):
    for n, a in path.matrices(headroom=16):
        values, vectors = map(wide, linalg.eig(a))
        # Balancing, which the first five invite, bounds the residual only in the balanced norm.
        path.assert_small((a @ vectors - vectors * values[:, None])[5:], n * largest(a)[5:])
        path.assert_small(
            (values.sum(axis=1) - np.trace(wide(a), 0, 1, 2))[:, None, None], a.shape[1] * n * largest(a), n
        )
        assert_allclose((np.abs(vectors) ** 2).sum(axis=1), 1, rtol=100 * path.epsilon)


def test_svd_and_least_squares(path):
    for n, a in path.matrices(headroom=16):
        u, s, vh = map(wide, linalg.svd(a))
        path.assert_orthonormal(u)
        path.assert_orthonormal(vh.mT)
        path.assert_small((u * s[:, None]) @ vh - a, n * largest(a))
        path.assert_small((linalg.svdvals(a) - s)[..., None], n * largest(a))
        b = (wide(a) @ np.cos(np.arange(a.shape[1]))[:, None]).astype(a.dtype)
        for driver in ("gelsd", "gelss", "gelsy"):
            x = wide(linalg.lstsq(a, b, driver=driver)[0])
            path.assert_small(a @ x - b, n * largest(a) * (1 + largest(x)))


def in_identity(corner, dtype, order=60):
    a = np.eye(order, dtype=dtype)
    a[:2, :2] = corner
    return a


@pytest.mark.parametrize("lapack", ["native", "openblas"])
@pytest.mark.parametrize("order", [2, 60])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_pivots_are_sought_down_a_column_and_may_be_subnormal(lapack, order, dtype):
    with oarlock.use(lapack=lapack):
        a, b = in_identity([[1, 1], [1e20, 1]], dtype, order), np.arange(1, order + 1)
        assert_allclose(linalg.solve(a, b)[:2], [1e-20, 1])
        assert_allclose(linalg.inv(a)[:2, :2], [[-1e-20, 1e-20], [1, -1e-20]])
        a = in_identity([[2.0**-1030, 0], [2.0**-1031, 1]], dtype, order)
        assert linalg.lu_factor(a)[0][1, 0] == 0.5
        assert linalg.det(a) == 2.0**-1030
        for sides in (a[:, 0], a):
            assert_array_equal(
                linalg.solve_triangular(a, sides, lower=True), np.eye(order)[0 if sides.ndim == 1 else ...]
            )


@pytest.mark.parametrize("lapack", ["native", "openblas"])
def test_eigenvalues_beside_a_diagonal_of_zeros(lapack, random):
    h = np.zeros((6, 6), np.complex64)
    h[0, 1], h[0, 5] = 3, 2 - 1j
    graphs = np.triu(random.random((150, 64, 64)) < 0.02, 1)
    expected = np.linalg.eigvalsh(graphs, "U")
    with oarlock.use(lapack=lapack):
        assert_allclose(linalg.eigvalsh(h, UPLO="U")[-1], np.sqrt(14), rtol=1e-6)
        assert_allclose(linalg.eigvalsh(graphs.astype(np.float32), "U"), expected, atol=2e-5)
        assert_allclose(linalg.eigvalsh(graphs.mT.astype(np.float32), "L"), expected, atol=2e-5)


def test_svd_converges_on_zeros_and_ones(random):
    a = np.zeros((8, 8))
    a[[0, 0, 1, 1, 2, 2, 2, 3, 4, 5, 6, 7, 7], [4, 5, 0, 6, 0, 2, 5, 1, 0, 1, 7, 2, 3]] = 1
    assert_allclose(
        linalg.svdvals(a), [2.164612, 1.528039, 1.414214, 1.414214, 1, 0.853621, 0.500882, 0], atol=1e-6
    )
    for n, count in ((8, 200_000), (20, 10_000)):
        sparse = random.random((count, n, n), np.float32) < 1.6 / n
        assert_allclose((linalg.svdvals(sparse) ** 2).sum(axis=1), sparse.sum(axis=(1, 2)), rtol=1e-13)
