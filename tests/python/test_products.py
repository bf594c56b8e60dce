import itertools

import numpy as np
import oarlock
import pytest
from helpers import generators, laid_out, small_integers
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

TYPES = st.sampled_from(
    [np.float32, np.float64, np.float16, bfloat16, np.complex64, np.complex128, np.int8, np.int64, bool]
)
SHAPES = mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=7, max_dims=3)


@settings(max_examples=400)
@given(st.data(), generators, SHAPES, TYPES, TYPES, st.booleans())
def test_matmul_is_numpys(data, random, shapes, a_type, b_type, with_out):
    a = small_integers(random, shapes.input_shapes[0], a_type)
    b = small_integers(random, shapes.input_shapes[1], b_type)
    expected = np.matmul(a, b)
    out = data.draw(laid_out(np.ones_like(expected))) if with_out else None
    result = oarlock.matmul(data.draw(laid_out(a)), data.draw(laid_out(b)), out)
    assert result is out if with_out else (type(result), result.dtype) == (type(expected), expected.dtype)
    assert_array_equal(result, expected)


def test_matmul_takes_lists_and_numpys_keywords():
    assert_array_equal(oarlock.matmul([[1, 2]], [3, 4]), np.array([11]), strict=True)
    assert_array_equal(oarlock.matmul([[1, 2]], [3, 4.0]), np.array([11.0]), strict=True)
    a = np.arange(6.0).reshape(2, 3)
    assert_array_equal(oarlock.matmul(a, a, axes=[(1, 0), (0, 1), (0, 1)]), a.T @ a)
    assert_array_equal(oarlock.matmul(a, a.T, dtype="f4"), np.matmul(a, a.T, dtype="f4"), strict=True)
    assert type(oarlock.matmul(a, a.T.view(np.matrix))) is np.matrix


def test_more_axes_than_a_view_has(random):
    a = small_integers(random, (2, 1, 2, 1, 1, 2, 1, 2, 1, 2, 3, 4))
    b = small_integers(random, (2, 1, 1, 3, 1, 2, 1, 2, 1, 4, 5))
    assert_array_equal(oarlock.matmul(a, b), a @ b)
    assert_array_equal(oarlock.add(a, a[0]), a + a[0])
    assert oarlock.matmul(a[:0], b).shape == (a[:0] @ b).shape


@pytest.mark.parametrize("where", ["same", "transposed", "shifted"])
@pytest.mark.parametrize("packed", [False, True])
def test_out_may_overlap_an_input(where, packed):
    memory = np.array([1, 2, 3, 4, 0], np.float32)
    x, w = memory[:4].reshape(2, 2), np.array([[0, 1], [2, 0]], np.float32)
    out = {"same": x, "transposed": x.T, "shifted": memory[1:].reshape(2, 2)}[where]
    oarlock.linear(x, oarlock.pack(w.T), out=out) if packed else oarlock.matmul(x, w, out=out)
    assert out.tolist() == [[4, 1], [8, 3]]


@pytest.mark.parametrize(
    ("out", "error", "words"),
    [
        (np.zeros((2, 3)), ValueError, r"shape \(2, 3\) but must be \(2, 2\)"),
        (np.zeros((1, 2, 2)), ValueError, "shape"),
        (np.zeros((2, 2), int), TypeError, "int64, which cannot take float64"),
        (np.broadcast_to(0.0, (2, 2)), ValueError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(2), (2, 2), (0, 8)), ValueError, "overlaps itself"),
        ([[0, 0], [0, 0]], TypeError, "must be an array, not list"),
    ],
)
def test_a_wrong_out_is_refused_untouched(out, error, words):
    with pytest.raises(error, match=words):
        oarlock.matmul(np.eye(2), np.eye(2), out=out)
    assert not np.any(out)


def test_out_of_a_wider_type():
    out = np.zeros(1, complex)
    assert oarlock.matmul([[1.0, 2]], [3.0, 4], out=out) is out
    assert out == 11


def test_bytes_are_multiplied_exactly():
    a, b = np.array([[255, 255]], np.uint8), np.array([[-128], [-128]], np.int8)
    assert_array_equal(oarlock.gemm(a, b), np.array([[-65280]], np.int32), strict=True)
    assert_array_equal(oarlock.matmul(a, b, dtype=np.int32), np.array([[-65280]], np.int32), strict=True)
    assert_array_equal(oarlock.matmul(a, b), a @ b, strict=True)


def test_bfloat16_is_summed_in_float32():
    ones = np.ones((1, 600), bfloat16)
    for result in oarlock.gemm(ones, ones.T), oarlock.matmul(ones, ones.T, dtype=bfloat16):
        assert (result.dtype, result.item()) == (bfloat16, 600)
    with pytest.raises(TypeError, match="complex128"):
        oarlock.matmul([1j], [1], dtype=bfloat16)


@pytest.mark.parametrize(("dtype", "alpha"), [(np.float32, 2), (np.float64, -0.5), (np.complex64, 2j)])
def test_gemm_scales_and_adds(random, dtype, alpha):
    a, b, c = (small_integers(random, shape, dtype) for shape in ((2, 5, 3), (3, 17), (2, 5, 17)))
    assert_array_equal(oarlock.gemm(a, b, alpha=alpha, beta=3, out=c.copy()), alpha * a @ b + 3 * c)
    assert_array_equal(oarlock.gemm(a, b, alpha=alpha, out=np.full_like(c, np.nan)), alpha * a @ b)
    with pytest.raises(TypeError, match="the output is added to"):
        oarlock.gemm(a, b, beta=1)


def test_grouped_gemm(random):
    pairs = [
        (small_integers(random, (m, k)), small_integers(random, (k, 5)))
        for m, k in ((1, 2), (0, 3), (9, 0), (7, 8))
    ]
    outs = [np.ones((len(a), 5), np.float32) for a, _ in pairs]
    results = oarlock.grouped_gemm(pairs)
    oarlock.grouped_gemm(pairs, beta=1, out=outs)
    for (a, b), result, out in zip(pairs, results, outs, strict=True):
        assert_array_equal(result, a @ b, strict=True)
        assert_array_equal(out, a @ b + 1)
    assert oarlock.grouped_gemm([]) == []


@given(generators, st.lists(st.integers(0, 5), min_size=1, max_size=4))
@settings(max_examples=30)
def test_ragged_layers(random, lengths):
    offsets = np.cumsum([0, *lengths]).astype(np.int32)
    x, matrices = small_integers(random, (sum(lengths), 3)), small_integers(random, (len(lengths), 3, 17))
    biases = small_integers(random, (len(lengths), 17))
    expected = np.einsum("rk,rkn->rn", x, np.repeat(matrices, lengths, 0))
    assert_array_equal(oarlock.ragged_matmul(x, offsets, matrices), expected, strict=True)
    experts = [oarlock.pack(matrix.T) for matrix in matrices]
    result = oarlock.ragged_linear(x, offsets.tolist(), experts, biases, "relu")
    assert_array_equal(result, np.maximum(expected + np.repeat(biases, lengths, 0), 0))


def test_ragged_attention(random):
    query_offsets, key_offsets = [0, 2, 2, 5], [0, 4, 5, 7]
    queries, keys, values = (small_integers(random, (rows, 2, 3)) for rows in (5, 7, 7))
    spans = list(zip(itertools.pairwise(query_offsets), itertools.pairwise(key_offsets), strict=True))
    blocks = [2 * np.einsum("qhd,khd->hqk", queries[slice(*q)], keys[slice(*k)]) for q, k in spans]
    mixed = [
        np.einsum("hqk,khd->qhd", block, values[slice(*k)])
        for block, (_, k) in zip(blocks, spans, strict=True)
    ]

    scores = oarlock.ragged_scores(queries, query_offsets, keys, key_offsets, alpha=2)
    assert_array_equal(scores, np.concatenate(blocks, axis=None))
    assert_array_equal(
        oarlock.ragged_combine(scores, query_offsets, values, key_offsets), np.concatenate(mixed)
    )


@pytest.mark.parametrize("offsets", [[], [1, 3], [0, 2], [0, 4, 3], [[0, 3]], 3, [0.0, 3.0]])
def test_bad_offsets(offsets):
    x = np.ones((3, 2))
    for call in (
        lambda: oarlock.ragged_matmul(x, offsets, np.ones((1, 2, 2))),
        lambda: oarlock.ragged_scores(x, offsets, x, offsets),
        lambda: oarlock.ragged_combine(np.ones(9), offsets, x, offsets),
    ):
        with pytest.raises((ValueError, TypeError), match="offsets"):
            call()
