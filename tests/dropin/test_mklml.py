"""The routines that only PaddlePaddle's library has."""

import ctypes
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    COLUMN,
    CONJUGATED,
    MKLML,
    PLAIN,
    ROW,
    TRANSPOSED,
    TYPES,
    call,
    pointers,
    stored,
    whole_numbers,
)

UPPER, LOWER, NON_UNIT, UNIT, LEFT, RIGHT = 121, 122, 131, 132, 141, 142
TRANSPOSES = (PLAIN, TRANSPOSED, CONJUGATED)


@pytest.mark.parametrize("t", "sdcz")
def test_trsm(t):
    for layout, side, uplo, trans, diagonal in itertools.product(
        (ROW, COLUMN), (LEFT, RIGHT), (UPPER, LOWER), TRANSPOSES, (NON_UNIT, UNIT)
    ):
        order = 21 if side == LEFT else 13
        is_read = np.tri(order, k=-(diagonal == UNIT), dtype=bool)
        is_read = is_read.T if uplo == UPPER else is_read
        a = np.where(is_read, whole_numbers(t, order, order) / 16 + 2 * np.eye(order), np.eye(order)).astype(
            TYPES[t]
        )
        b = whole_numbers(t, 21, 13)
        buffer, ldb, x = stored(b, layout)
        call(
            MKLML,
            f"cblas_{t}trsm",
            layout,
            side,
            uplo,
            trans,
            diagonal,
            21,
            13,
            TYPES[t](2),
            *stored(np.where(is_read, a, np.nan), layout)[:2],
            buffer,
            ldb,
        )
        used = {PLAIN: a, TRANSPOSED: a.T, CONJUGATED: a.conj().T}[trans]
        assert_allclose(used @ x if side == LEFT else x @ used, 2 * b, atol=1e-4)


@pytest.mark.parametrize("t", "cz")
def test_complex_products(t):
    alpha, beta = TYPES[t](1 + 2j), TYPES[t](-1j)
    for layout, ta, tb in itertools.product((ROW, COLUMN), TRANSPOSES, TRANSPOSES):
        a, b, c = whole_numbers(t, 4, 5), whole_numbers(t, 5, 3), whole_numbers(t, 4, 3)
        (left, lda, _), (right, ldb, _) = stored(a, layout, ta), stored(b, layout, tb)
        outputs = [stored(c, layout) for _ in range(3)]
        ldc = outputs[0][1]
        call(
            MKLML,
            f"cblas_{t}gemm",
            layout,
            ta,
            tb,
            4,
            3,
            5,
            alpha,
            left,
            lda,
            right,
            ldb,
            beta,
            outputs[0][0],
            ldc,
        )
        call(
            MKLML,
            f"cblas_{t}gemm_batch",
            layout,
            *np.int32([[ta], [tb], [4], [3], [5]]),
            alpha,
            pointers([left] * 2),
            np.int32([lda]),
            pointers([right] * 2),
            np.int32([ldb]),
            beta,
            pointers([output[0] for output in outputs[1:]]),
            np.int32([ldc]),
            1,
            np.int32([2]),
        )
        for output in outputs:
            assert_array_equal(output[2], alpha * a @ b + beta * c)

        y = np.empty(4, TYPES[t])
        call(MKLML, f"cblas_{t}copy", 4, c, 3, y, 1)
        call(
            MKLML,
            f"cblas_{t}gemv",
            layout,
            ta,
            *(a.shape if ta == PLAIN else a.T.shape),
            alpha,
            left,
            lda,
            b,
            3,
            beta,
            y,
            1,
        )
        call(MKLML, f"cblas_{t}axpy", 4, -beta, c, 3, y, 1)
        assert_array_equal(y, alpha * a @ b[:, 0])


@pytest.mark.parametrize("t", "sd")
def test_vector_functions(t):
    real = TYPES[t]
    a, b = np.linspace(0.1, 3, 41, dtype=real), np.linspace(-5, -1, 41, dtype=real)
    for name, arguments, expected in [
        ("Sub", (a, b), a - b),
        ("Div", (a, b), a / b),
        ("Exp", (a,), np.exp(a)),
        ("Sqr", (b,), b * b),
        ("Inv", (a,), 1 / a),
        ("Powx", (a, real(1.5)), a**1.5),
    ]:
        y = np.empty_like(a)
        call(MKLML, f"v{t}{name}", 41, *arguments, y)
        assert_allclose(y, expected, rtol=1e-6)
    call(MKLML, f"vm{t}Erf", 41, a, y, ctypes.c_int64(1))
    assert_allclose(y, [math.erf(x) for x in a], rtol=1e-6)
    assert call(MKLML, f"cblas_{t}asum", 21, b, 2, result=np.ctypeslib.as_ctypes_type(real)) == pytest.approx(
        63
    )
    assert call(MKLML, f"cblas_i{t}amax", 21, a, 2, result=ctypes.c_size_t) == 20


@pytest.mark.parametrize("t", "sd")
@pytest.mark.parametrize("trans", [b"N", b"T"])
def test_csrmm(t, trans):
    real = TYPES[t]
    a = real([[0, 2, 0], [1, 0, -3]])
    used = a if trans == b"N" else a.T
    b, c = whole_numbers(t, used.shape[1], 40), np.full((used.shape[0], 40), np.nan, real)
    m, n, k = np.int32([[2], [40], [3]])
    call(
        MKLML,
        f"mkl_{t}csrmm",
        trans,
        m,
        n,
        k,
        real([2]),
        b"GLNC",
        real([2, 1, -3]),
        np.int32([1, 0, 2]),
        np.int32([0, 1]),
        np.int32([1, 3]),
        b,
        n,
        real([0]),
        c,
        n,
    )
    assert_array_equal(c, 2 * used @ b)


def test_thread_count():
    call(MKLML, "MKL_Set_Num_Threads", 5)
    assert call(MKLML, "MKL_Get_Max_Threads", result=ctypes.c_int) == 5
    call(MKLML, "MKL_Set_Num_Threads", 0)
