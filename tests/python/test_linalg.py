import numpy as np
import pytest
from helpers import generators, laid_out
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal
from oarlock import linalg

TYPES = st.sampled_from([np.float32, np.float64, np.complex64, np.complex128, np.int64])
BATCHES = array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
# Both sides of the orders at which the lanes end.
ORDERS = st.sampled_from([1, 2, 3, 4, 5, 9, 16, 17, 24, 25, 48, 49])


def matrices(random, shape, dtype=np.float64):
    """Well conditioned, so that two right answers are close."""
    values = random.integers(-4, 5, shape) + 12 * max(shape[-2:]) * np.eye(*shape[-2:])
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.integers(-4, 5, shape)
    return values.astype(dtype)


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def assert_like_numpy(ours, theirs, magnitudes_only=False):
    for mine, expected in zip(parts(ours), parts(theirs), strict=True):
        assert (type(mine), mine.shape, mine.dtype) == (type(expected), expected.shape, expected.dtype)
        if magnitudes_only:
            mine, expected = abs(mine), abs(expected)
        tolerance = 1000 * np.finfo(np.result_type(expected, np.float32)).eps
        assert_allclose(mine, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


@pytest.mark.parametrize("name", ["inv", "slogdet", "cholesky", "eigvalsh"])
@given(st.data(), generators, BATCHES, ORDERS, TYPES)
@settings(max_examples=40)
def test_square_matrices_against_numpy(name, data, random, batch, n, dtype):
    a = matrices(random, (*batch, n, n), dtype)
    assert_like_numpy(getattr(linalg, name)(data.draw(laid_out(a))), getattr(np.linalg, name)(a))


@pytest.mark.parametrize("name", ["qr", "svdvals", "pinv"])
@given(st.data(), generators, BATCHES, ORDERS, ORDERS, TYPES)
@settings(max_examples=40)
def test_any_matrices_against_numpy(name, data, random, batch, m, n, dtype):
    a = matrices(random, (*batch, m, n), dtype)
    ours = getattr(linalg, name)(data.draw(laid_out(a)))
    assert_like_numpy(ours, getattr(np.linalg, name)(a), magnitudes_only=name == "qr")


@given(st.data(), generators, BATCHES, ORDERS, TYPES, TYPES, st.sampled_from([None, 0, 1, 3]))
def test_solves_against_numpy(data, random, batch, n, a_type, b_type, columns):
    a = matrices(random, (*batch, n, n), a_type)
    b = random.integers(-4, 5, (n,) if columns is None else (*batch[1:], n, columns)).astype(b_type)
    assert_like_numpy(linalg.solve(data.draw(laid_out(a)), data.draw(laid_out(b))), np.linalg.solve(a, b))


@given(st.data(), generators, BATCHES, ORDERS, ORDERS, TYPES)
@settings(max_examples=50)
def test_factors_multiply_back(data, random, batch, m, n, dtype):
    a = matrices(random, (*batch, m, n), dtype)
    u, s, vh = linalg.svd(data.draw(laid_out(a)), full_matrices=False)
    assert_like_numpy((u * s[..., None, :]) @ vh, a.astype(u.dtype))
    square = matrices(random, (*batch, n, n), dtype)
    for decompose, source in (linalg.eig, square), (linalg.eigh, square + square.conj().mT):
        values, vectors = decompose(data.draw(laid_out(source)))
        assert_like_numpy(vectors * values[..., None, :], (source @ vectors).astype(vectors.dtype))


@pytest.mark.parametrize("upper", [False, True])
def test_solves_from_factors(random, upper):
    a, b = matrices(random, (3, 5, 5)), random.standard_normal((5, 2))
    a = a @ a.mT
    assert_allclose(linalg.lu_solve(linalg.lu_factor(a), b), np.linalg.solve(a, b))
    assert_allclose(linalg.lu_inv(linalg.lu_factor(a)), np.linalg.inv(a))
    assert_allclose(linalg.cholesky_solve(linalg.cholesky(a, upper=upper), b, upper), np.linalg.solve(a, b))
    triangle = np.triu(a) if upper else np.tril(a)
    assert_allclose(linalg.solve_triangular(a, b, upper=upper), np.linalg.solve(triangle, b))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("n", [3, 9, 100])
def test_solve_triangular_takes_scipys_arguments(random, dtype, n):
    a, b = matrices(random, (2, n, n), dtype), matrices(random, (n, 2), dtype)
    for lower, triangle in (True, np.tril(a)), (False, np.triu(a)):
        for trans, op in (0, triangle), (1, triangle.mT), ("T", triangle.mT), (2, triangle.conj().mT):
            for layout, sides in ("C", b), ("F", b[:, 0]):
                ours = linalg.solve_triangular(np.asarray(a[0], order=layout), sides, trans, lower)
                assert_like_numpy(ours, np.linalg.solve(op[0], sides))
            assert_like_numpy(
                linalg.solve_triangular(a, b, trans=trans, upper=not lower), np.linalg.solve(op, b)
            )
    assert_array_equal(linalg.solve_triangular(a, b), linalg.solve_triangular(a, b, upper=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("n", [1, 4, 13, 50])
@pytest.mark.parametrize("lower", [False, True])
def test_generalized_eigh(random, dtype, n, lower):
    a, b = (
        matrices(random, (3, n, n), dtype) - 12 * n * np.eye(n, dtype=dtype),
        matrices(random, (n, n), dtype),
    )
    a, b = a + a.conj().mT, b + b.conj().mT
    halves = [
        np.where(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T, m, np.nan) for m in (a, b)
    ]
    values, vectors = linalg.eigh(*halves, lower=lower)
    root = np.linalg.inv(np.linalg.cholesky(b))
    assert_like_numpy(values, np.linalg.eigvalsh(root @ a @ root.conj().T))
    assert_like_numpy(linalg.eigvalsh(*halves, lower=lower), values)
    assert_like_numpy(linalg.eigh(*halves, UPLO="UL"[lower], eigvals_only=True), values)
    assert_like_numpy(b @ vectors * values[:, None], a @ vectors)
    assert_like_numpy(vectors.conj().mT @ b @ vectors, np.tile(np.eye(n, dtype=dtype), (3, 1, 1)))


def exponential_by_series(a):
    """In extended precision."""
    halvings = max(0, int(np.log2(np.abs(a).sum(axis=-1).max() + 1e-30)) + 2)
    small = a.astype(np.result_type(a, np.longdouble)) / 2**halvings
    total = term = np.eye(a.shape[-1])
    for k in range(1, 18):
        term = term @ small / k
        total = total + term
    return np.linalg.matrix_power(total, 2**halvings).astype(a.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("n", [1, 3, 12, 50])
def test_expm_against_its_series(random, dtype, n):
    unit = (matrices(random, (n, n), dtype) - 12 * n * np.eye(n)) / 4 / np.sqrt(n)
    stack = np.array(
        [0 * unit, 1e-9 * unit, unit, 10 * unit, 20 * (unit - unit.conj().T), np.triu(9 * unit)], dtype
    )
    for a, ours in zip(stack, linalg.expm(stack), strict=True):
        assert_like_numpy(ours, exponential_by_series(a))
        assert_array_equal(ours, linalg.expm(a))


@pytest.mark.parametrize("order", [2, 50])
def test_expm_is_not_ruined_by_a_large_corner(order):
    a = np.zeros((order, order))
    a[:2, :2] = [[1, 1e8], [0, -1]]
    assert_allclose(linalg.expm(a)[:2, :2], [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]], rtol=1e-13)
    assert_allclose(linalg.expm(1), [[np.e]], rtol=1e-15, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("n", [2, 3, 4, 7, 16])
def test_eig_gives_numpys_values_in_adjacent_pairs(random, dtype, n):
    a = random.standard_normal((300, n, n)).astype(dtype)
    a[::50] = np.roll(np.eye(n), 1, axis=0)
    a[1::50] = np.tril(a[1::50])
    values, vectors = linalg.eig(a)
    assert_array_equal(values, linalg.eigvals(a))
    distances = np.abs(values[:, :, None] - np.linalg.eigvals(a)[:, None])
    assert max(distances.min(axis=1).max(), distances.min(axis=2).max()) < np.sqrt(np.finfo(dtype).eps)
    assert_like_numpy(vectors * values[:, None], a @ vectors)
    if dtype != np.complex64:
        matrix, first = np.nonzero(values.imag > 0)
        assert len(first) == np.count_nonzero(values.imag < 0)
        assert_array_equal(values[matrix, first + 1], values[matrix, first].conj())
        assert_array_equal(vectors[matrix, :, first + 1], vectors[matrix, :, first].conj())
        assert not vectors.mT[values.imag == 0].imag.any()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("n", [3, 8, 60])
@pytest.mark.parametrize("columns", [1, 3])
def test_a_matrix_broadcast_over_many_sides(random, dtype, n, columns):
    a, b = matrices(random, (2, 1, n, n), dtype), matrices(random, (101, 1, 3, n, columns), dtype)
    a = a + a.conj().mT
    expected = np.linalg.solve(a, b)
    assert_like_numpy(linalg.solve(a, b), expected)
    assert_like_numpy(linalg.lu_solve(linalg.lu_factor(a), b), expected)
    assert_like_numpy(linalg.cholesky_solve(linalg.cholesky(a), b), expected)
    a[1], expected[:, 1] = 0, np.nan
    assert_array_equal(np.isnan(linalg.solve(a, b, errors="nan")), np.isnan(expected))
    with pytest.raises(linalg.LinAlgError, match=r"\[0, 1, 0\]"):
        linalg.solve(a, b)


def test_pivots_are_scipys():
    factors, pivots = linalg.lu_factor([[1, 2], [4, 4]])
    assert (factors.tolist(), pivots.tolist()) == ([[4, 4], [0.25, 1]], [1, 1])
    with pytest.raises(IndexError, match="4294967297"):
        linalg.lu_solve((factors, [2**32 + 1, 1]), [1, 1])


@pytest.mark.parametrize("driver", ["gelsd", "gelss", "gelsy", "gels"])
def test_lstsq_takes_batches(random, driver):
    a, b = matrices(random, (3, 7, 4)), random.standard_normal((3, 7, 2))
    expected = [np.array(part) for part in zip(*map(np.linalg.lstsq, a, b), strict=True)]
    lacking = {"gelsy": (1, 3), "gels": (2, 3)}.get(driver, ())
    for position, result in enumerate(linalg.lstsq(a, b, driver=driver)):
        assert_allclose(result, np.empty((3, 0)) if position in lacking else expected[position])


def test_lstsq_cuts_at_the_default_rcond():
    a = np.eye(8, 2) * [1, 2.0**-51]
    x, residuals, rank, _ = linalg.lstsq(a, np.ones(8))
    assert (x.tolist(), residuals.shape, rank) == ([1, 0], (0,), 1)
    assert linalg.lstsq(a, np.ones(8), rcond=2.0**-60)[0].tolist() == [1, 2.0**51]


def test_pinv_of_a_short_rank_in_single_precision():
    a = np.outer([1, 2, 3], [3, 5, 7]).astype(np.float32)
    assert_like_numpy(linalg.pinv(a), np.linalg.pinv(a))


def test_pinv_with_a_limit_for_each_matrix():
    a, limits = np.array([np.diag([1, 0.1])] * 2), [0.5, 0.01]
    assert_like_numpy(linalg.pinv(a, limits), np.linalg.pinv(a, limits))


SOLVERS = ["solve", "cholesky_solve", "lstsq"]
OTHERS = "inv det slogdet lu_factor cholesky qr eigh eigvalsh eig eigvals svd svdvals pinv expm"


@pytest.mark.parametrize("name", [*SOLVERS, *OTHERS.split()])
def test_results_go_to_out(random, name):
    function = getattr(linalg, name)
    a = matrices(random, (2, 4, 4), complex)
    operands = (a, a[0]) if name in SOLVERS else (a,)
    expected = function(*operands)
    outs = tuple(np.zeros_like(part, order="F") for part in parts(expected))
    results = function(*operands, out=outs if isinstance(expected, tuple) else outs[0])
    for result, out, part in zip(parts(results), outs, parts(expected), strict=True):
        assert result is out
        assert_allclose(out, part, atol=1e-12)
    with pytest.raises(ValueError, match="out holds"):
        function(*operands, out=(*outs, None))


def test_out_may_be_the_input(random):
    a = matrices(random, (5, 3, 3))
    expected = linalg.inv(a)
    assert_array_equal(linalg.inv(a, out=a), expected)


@pytest.mark.parametrize(
    ("name", "bad", "words"),
    [
        ("inv", 0, "Singular matrix"),
        ("cholesky", -1, "Matrix is not positive definite"),
        ("svdvals", np.inf, "Array must not contain infs or NaNs"),
        ("expm", np.inf, "Array must not contain infs or NaNs"),
        ("eigvals", np.nan, "Array must not contain infs or NaNs"),
    ],
)
def test_one_bad_matrix_in_a_batch(name, bad, words):
    function, a = getattr(linalg, name), np.tile(np.eye(2), (3, 4, 1, 1))
    good = function(a)
    a[1, 2, 0, 0] = a[2, 0, 0, 0] = bad
    with pytest.raises(np.linalg.LinAlgError, match=rf"^{name}: {words} at index \[1, 2\]$"):
        function(a)
    good[1, 2] = good[2, 0] = np.nan
    assert_array_equal(function(a, errors="nan"), good, strict=True)


def test_the_index_of_a_failure_survives_cutting_the_batch():
    a = np.tile(np.eye(2, dtype=np.float32), (700, 1000, 1, 1))
    a[699, 998] = np.nan
    with pytest.raises(linalg.LinAlgError, match=r"\[699, 998\]"):
        linalg.eigvalsh(a)
    deep = np.ones((2,) * 9 + (1, 1))
    deep[(1,) * 9] = 0
    with pytest.raises(linalg.LinAlgError, match=r"\[1, 1, 1, 1, 1, 1, 1, 1, 1\]"):
        linalg.inv(deep)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: linalg.inv(np.ones((2, 3))), linalg.LinAlgError, "must be square"),
        (lambda: linalg.svd([1, 2]), linalg.LinAlgError, "at least 2-D"),
        (lambda: linalg.svd([1, 2], hermitian=True), linalg.LinAlgError, "is square"),
        (lambda: linalg.pinv(np.ones((1, 3)), hermitian=True), linalg.LinAlgError, "is square"),
        (lambda: linalg.solve(np.eye(2), 1), linalg.LinAlgError, "at least 1-D"),
        (lambda: linalg.inv([["a"]]), TypeError, "unsupported in linalg"),
        (lambda: linalg.inv([[1]], errors="ignore"), ValueError, "'raise' 'nan'"),
        (lambda: linalg.lstsq([[1]], [1], driver="svd"), ValueError, "driver is 'svd'"),
        (lambda: linalg.eigh([[1]], [[-1]]), linalg.LinAlgError, "not positive definite"),
        (lambda: linalg.eigh([[1]], np.eye(2)), linalg.LinAlgError, "must be those of a"),
        (lambda: linalg.eigh([[1]], "U", lower=True), ValueError, "named twice"),
        (lambda: linalg.solve_triangular([[1]], [1], 3), ValueError, "trans is '3'"),
        (lambda: linalg.solve_triangular([[1]], [1], lower=True, upper=True), ValueError, "not both"),
        (lambda: linalg.eigh([[1]], out=np.zeros(1)), ValueError, "2 results"),
    ],
)
def test_wrong_calls(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_every_name_of_numpys_is_there():
    assert set(np.linalg.__all__) <= set(linalg.__all__)
