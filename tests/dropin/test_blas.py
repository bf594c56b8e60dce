"""liboarlock_blas.so, called directly and preloaded under NumPy."""

import ctypes
import itertools
import json
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import (
    A_MATRIX,
    B_MATRIX,
    BLAS,
    COLUMN,
    PACKED,
    PLAIN,
    ROW,
    TRANSPOSED,
    TYPES,
    call,
    pointers,
    run,
    stored,
    traced_operations,
    whole_numbers,
)

pytestmark = pytest.mark.filterwarnings("error")
LAYOUTS = (ROW, COLUMN)
TRANSPOSES = (PLAIN, TRANSPOSED)
each_type = pytest.mark.parametrize("t", "sd")


def test_the_preload_leaves_the_choice_of_cpp_runtime_to_the_program():
    mapped = run("cat", "/proc/self/maps", LD_PRELOAD=BLAS).stdout
    assert BLAS.name in mapped
    assert "libstdc++" not in mapped
    assert "libgcc_s" not in mapped


@each_type
@pytest.mark.parametrize(
    ("name", "integer"), [("cblas_{}gemm", ctypes.c_int), ("cblas_{}gemm64_", ctypes.c_int64)]
)
def test_gemm(t, name, integer):
    real = TYPES[t]
    for layout, ta, tb, k, (alpha, beta) in itertools.product(
        LAYOUTS, TRANSPOSES, TRANSPOSES, (0, 5), [(2, 0), (0, 2), (-1, 1)]
    ):
        a, b, c = whole_numbers(t, 7, k), whole_numbers(t, k, 17), whole_numbers(t, 7, 17)
        buffer, ldc, result = stored(c if beta else c * np.nan, layout)
        operands = (*stored(a if alpha else a * np.nan, layout, ta)[:2], *stored(b, layout, tb)[:2])
        call(
            BLAS,
            name.format(t),
            layout,
            ta,
            tb,
            7,
            17,
            k,
            real(alpha),
            *operands,
            real(beta),
            buffer,
            ldc,
            integer=integer,
        )
        assert_array_equal(result, alpha * a @ b + beta * c)
        assert np.isnan(buffer[:, -3:]).all()


@each_type
def test_small_gemm(t):
    real = TYPES[t]
    for layout, ta, tb, n, beta in itertools.product(LAYOUTS, TRANSPOSES, TRANSPOSES, range(1, 51), (0, 3)):
        m, k = n * 7 % 19 + 1, n * 3 % 17 + 1
        a, b, c = whole_numbers(t, m, k), whole_numbers(t, k, n), whole_numbers(t, m, n)
        buffer, ldc, result = stored(c if beta else c * np.nan, layout)
        operands = (*stored(a, layout, ta)[:2], *stored(b, layout, tb)[:2])
        call(BLAS, f"cblas_{t}gemm", layout, ta, tb, m, n, k, real(-2), *operands, real(beta), buffer, ldc)
        assert_array_equal(result, beta * c - 2 * a @ b)
        assert np.isnan(buffer[:, -3:]).all()


@each_type
def test_small_products_raise_no_flag_that_their_results_lack(t):
    flags, invalid = ctypes.CDLL("libm.so.6"), 1
    real = TYPES[t]
    for n in (1, 3, 7, 13, 21):
        a, b, c = np.full((2, 2), np.inf, real), np.ones((2, n), real), np.ones((2, n), real)
        flags.feclearexcept(invalid)
        call(BLAS, f"cblas_{t}gemm", ROW, PLAIN, PLAIN, 2, n, 2, real(1), a, 2, b, n, real(np.inf), c, n)
        assert not flags.fetestexcept(invalid)
        assert np.isposinf(c).all()


def test_an_output_that_is_an_input():
    x, w = whole_numbers("d", 20, 20), whole_numbers("d", 20, 20)
    expected = x @ w
    call(
        BLAS, "cblas_dgemm", ROW, PLAIN, PLAIN, 20, 20, 20, np.float64(1), x, 20, w, 20, np.float64(0), x, 20
    )
    assert_array_equal(x, expected)


@pytest.mark.parametrize(("name", "integer"), [("dgemm_", np.int32), ("scipy_dgemm_64_", np.int64)])
def test_fortran_gemm_with_an_output_that_is_an_input(name, integer):
    x, w = np.array([[1.0, 2], [3, 4]]), np.array([[0.0, 2], [1, 0]])
    two = np.array(2, integer)
    call(BLAS, name, b"t", b"No", two, two, two, np.array(1.0), w, two, x, two, np.array(0.0), x, two)
    assert_array_equal(x, [[4, 1], [8, 3]])


@each_type
@pytest.mark.parametrize("rows", [11, 19, 70])
def test_gemv(t, rows):
    real = TYPES[t]
    for layout, trans, incx, incy in itertools.product(LAYOUTS, TRANSPOSES, (1, 2, -2), (1, 3, -3)):
        a, x, y = (
            whole_numbers(t, rows, 6),
            whole_numbers(t, 5 * abs(incx) + 1),
            whole_numbers(t, (rows - 1) * abs(incy) + 1),
        )
        expected = y.copy()
        expected[::incy] = 2 * a @ x[::incx] - y[::incy]
        shape = a.shape if trans == PLAIN else a.T.shape
        call(
            BLAS,
            f"cblas_{t}gemv",
            layout,
            trans,
            *shape,
            real(2),
            *stored(a, layout, trans)[:2],
            x,
            incx,
            real(-1),
            y,
            incy,
        )
        assert_array_equal(y, expected)
    y = np.full(3, 7, real)
    call(BLAS, f"cblas_{t}gemv", ROW, PLAIN, 3, 0, real(1), None, 1, None, 1, real(0), y, 1)
    assert_array_equal(y, 7)


@each_type
@pytest.mark.parametrize("n", [3, 100])
def test_vectors(t, n):
    real = TYPES[t]
    for incx in (1, -1, 2):
        x, y = whole_numbers(t, (n - 1) * abs(incx) + 1), whole_numbers(t, n)
        before = y.copy()
        assert (
            call(BLAS, f"cblas_{t}dot", n, x, incx, y, 1, result=np.ctypeslib.as_ctypes_type(real))
            == (x[::incx] * y).sum()
        )
        call(BLAS, f"cblas_{t}axpy", n, real(3), x, incx, y, 1)
        assert_array_equal(y, before + 3 * x[::incx])
        call(BLAS, f"cblas_{t}copy", n, x, incx, y, 1)
        assert_array_equal(y, x[::incx])
    call(BLAS, f"v{t}Add", n, before, y, y)
    call(BLAS, f"v{t}Mul", n, y, y, y)
    assert_array_equal(y, (before + x[::2]) ** 2)
    y[0] = np.nan
    call(BLAS, f"cblas_{t}scal", n, real(0), y, 1)
    assert_array_equal(y, [np.nan] + [0] * (n - 1))


@each_type
@pytest.mark.parametrize("layout", LAYOUTS)
def test_batch_of_groups(t, layout):
    shapes, sizes = [(3, 4, 5), (9, 9, 9), (6, 2, 7)], [300, 0, 2]
    members = [shape for shape, size in zip(shapes, sizes, strict=True) for _ in range(size)]
    a = [stored(whole_numbers(t, m, k), layout) for m, _, k in members]
    b = [stored(whole_numbers(t, k, n), layout, TRANSPOSED) for _, n, k in members]
    c = [stored(np.ones((m, n), TYPES[t]), layout) for m, n, _ in members]
    operands = [
        (pointers([x[0] for x in side]), np.int32([side[0][1], 9, side[-1][1]])) for side in (a, b, c)
    ]
    alpha, beta = TYPES[t]([2, 0, -1]), TYPES[t]([0, 0, 3])
    call(
        BLAS,
        f"cblas_{t}gemm_batch",
        layout,
        np.int32([PLAIN] * 3),
        np.int32([TRANSPOSED] * 3),
        *np.int32(shapes).T.copy(),
        alpha,
        *operands[0],
        *operands[1],
        beta,
        *operands[2],
        3,
        np.int32(sizes),
    )
    for i, group in enumerate(np.repeat(range(3), sizes)):
        assert_array_equal(c[i][2], alpha[group] * a[i][2] @ b[i][2] + beta[group])


@each_type
def test_strided_batch_with_heads_interleaved_in_the_output(t):
    real = TYPES[t]
    a, b, c = whole_numbers(t, 4, 5, 3), whole_numbers(t, 4, 3, 6), np.full((5, 4, 6), np.nan, real)
    call(
        BLAS,
        f"cblas_{t}gemm_batch_strided",
        ROW,
        PLAIN,
        PLAIN,
        5,
        6,
        3,
        real(1),
        a,
        3,
        15,
        b,
        6,
        18,
        real(0),
        c,
        24,
        6,
        4,
    )
    assert_array_equal(c.swapaxes(0, 1), a @ b)


@each_type
@pytest.mark.parametrize("packs", [(A_MATRIX,), (B_MATRIX,), (A_MATRIX, B_MATRIX), ()])
def test_packing_into_a_buffer_of_any_alignment(t, packs):
    real = TYPES[t]
    for offset, (layout, trans) in enumerate(itertools.product(LAYOUTS, TRANSPOSES)):
        a, b, c = whole_numbers(t, 19, 23), whole_numbers(t, 23, 35), whole_numbers(t, 19, 35)
        operands, flags = [], []
        for identifier, matrix, sizes in (A_MATRIX, a, (19, 1, 23)), (B_MATRIX, b, (1, 35, 23)):
            source = stored(matrix, layout, trans)[:2]
            flags.append(PACKED if identifier in packs else trans)
            if identifier in packs:
                size = call(BLAS, f"cblas_{t}gemm_pack_get_size", identifier, *sizes, result=ctypes.c_size_t)
                memory = np.full(size + offset + 64, 0xAB, np.uint8)[offset:]
                call(BLAS, f"cblas_{t}gemm_pack", layout, identifier, trans, *sizes, real(2), *source, memory)
                assert (memory[size:] == 0xAB).all()
                source = memory, 0
            operands += source
        buffer, ldc, result = stored(c, layout)
        call(BLAS, f"cblas_{t}gemm_compute", layout, *flags, 19, 35, 23, *operands, real(-1), buffer, ldc)
        assert_array_equal(result, 2 ** len(packs) * a @ b - c)


def test_a_failure_is_printed_and_spoils_the_output(capfd):
    c = np.zeros(1)
    call(
        BLAS,
        "cblas_dgemm_compute",
        ROW,
        PLAIN,
        PACKED,
        1,
        1,
        1,
        np.ones(1),
        1,
        np.zeros(99),
        1,
        np.float64(0),
        c,
        1,
    )
    assert np.isnan(c[0])
    assert "was not packed by this library" in capfd.readouterr().err


def test_a_bad_argument_changes_nothing(capfd):
    c = np.ones(4)
    call(
        BLAS,
        "cblas_dgemm",
        COLUMN,
        PLAIN,
        PLAIN,
        2,
        2,
        0,
        np.float64(1),
        None,
        0,
        None,
        1,
        np.float64(0),
        c,
        2,
    )
    assert_array_equal(c, 1)
    assert "parameter 8 of DGEMM" in capfd.readouterr().err


NUMPY_PROGRAM = """
import numpy as np
for real in np.float32, np.float64:
    for m, n, k in (2, 3, 2), (7, 17, 5), (1, 19, 3), (19, 1, 3), (50, 70, 40):
        a, b = np.full((m, k), np.inf, real), np.ones((k, n), real)
        with np.errstate(all="raise"):
            assert (a @ b == np.inf).all() and (b.T @ a.T == np.inf).all()
            for bad, kind in (0 * b, "invalid"), (b * np.finfo(real).max, "overflow"):
                try:
                    (a if kind == "invalid" else np.ones_like(a)) @ bad
                    raise SystemExit(f"no {kind} flag at {m, n, k}")
                except FloatingPointError as error:
                    assert kind in str(error)
"""


def test_numpy_sees_only_true_floating_point_flags(tmp_path):
    trace = tmp_path / "trace.jsonl"
    run(sys.executable, "-c", NUMPY_PROGRAM, LD_PRELOAD=BLAS, OARLOCK_TRACE=trace, OARLOCK_NUM_THREADS=1)
    assert {"gemm", "gemv"} <= traced_operations(trace)


SMALL_PRODUCT = "import numpy as np; print((np.array([[1.0, 2]] * 2) @ np.array([[3.0] * 2, [4] * 2]))[0, 0])"


LARGER_PRODUCTS = """
import numpy as np
a = np.arange(200 * 200).reshape(200, 200) % 7
x = a.astype(np.float32)
print((x @ x == a @ a).all(), (x.T @ x == a.T @ a).all())
print((x @ x[0] == a @ a[0]).all(), x[0] @ x[1] == a[0] @ a[1])
"""


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("OARLOCK_NUM_THREADS", "many", "OARLOCK_NUM_THREADS"),
        ("OARLOCK_ISA", "sse", "OARLOCK_ISA"),
        ("OARLOCK_BACKEND", "nothing", "OARLOCK_BACKEND"),
        ("OARLOCK_BACKEND", BLAS, "own drop-in library"),
        ("OARLOCK_TRACE", "/no/such/folder/trace", "OARLOCK_TRACE"),
    ],
)
def test_nonsense_in_the_environment_is_named_and_costs_nothing(name, value, words):
    result = run(sys.executable, "-c", LARGER_PRODUCTS, LD_PRELOAD=BLAS, **{name: value})
    assert result.stdout.split() == ["True"] * 4
    assert words in result.stderr
    assert "plain loops" not in result.stderr


def test_a_vendor_and_a_thread_limit_come_from_the_environment(tmp_path):
    trace = tmp_path / "trace.jsonl"
    result = run(
        sys.executable,
        "-c",
        SMALL_PRODUCT,
        LD_PRELOAD=BLAS,
        OARLOCK_TRACE=trace,
        OARLOCK_BACKEND="openblas",
        OARLOCK_NUM_THREADS="",
        MKL_NUM_THREADS=1,
    )
    assert result.stdout == "11.0\n"
    record = json.loads(trace.read_text().splitlines()[-1])
    assert (record["op"], record["backend"], record["threads"]) == ("gemm", "openblas", 1)
