"""Mixtures of experts, against NumPy in float64."""

import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def stack(random, *shape, storage=None):
    weights = [oarlock.pack(w, storage) for w in random.standard_normal((6, *shape), np.float32) / 2]
    return weights, np.stack([weight.to_dense() for weight in weights]).astype(np.float64)


@pytest.mark.parametrize("shape", [(), (5,), (2, 7), (0,)])
@pytest.mark.parametrize("own_rows", [False, True])
def test_indexed_linear(random, shape, own_rows):
    weights, dense = stack(random, 20, 48, storage="int5")
    indices, bias = random.integers(0, 6, (*shape, 3), np.uint8), random.standard_normal((6, 20), np.float32)
    x = random.standard_normal((*shape, 3, 48) if own_rows else (*shape, 48), np.float32)
    rows = x if own_rows else x[..., None, :]
    expected = (dense[indices] @ rows[..., None])[..., 0] + bias[indices]
    assert_allclose(oarlock.indexed_linear(x, weights, indices, bias), expected, atol=1e-5)


@pytest.mark.parametrize("clamp", [None, oarlock.ClampedGate(), oarlock.ClampedGate(2, 1, 0)])
def test_gated_experts(random, clamp):
    (gate, g), (up, u), (down, d) = stack(random, 40, 96), stack(random, 40, 96), stack(random, 96, 40)
    x, bias = random.standard_normal((2, 9, 96), np.float32), random.standard_normal((6, 40), np.float32)
    logits, indices = oarlock.top_k(random.standard_normal((2, 9, 6), np.float32), 2)
    scores = oarlock.softmax(logits)
    gates, ups = ((w[indices] @ x[:, :, None, :, None])[..., 0] for w in (g, u))
    limit, alpha, offset = clamp or (np.inf, 1, 0)
    gates, ups = np.minimum(gates, limit), np.clip(ups + bias[indices], -limit, limit)
    hidden = gates / (1 + np.exp(-alpha * gates)) * (ups + offset)
    expected = ((d[indices] @ hidden[..., None])[..., 0] * scores[..., None]).sum(-2)

    y = oarlock.gated_experts(x, gate, up, down, indices, scores, up_bias=bias, clamp=clamp)
    assert_allclose(y, expected, atol=2e-4)
    alone = oarlock.gated_experts(
        x[1, 4], gate, up, down, indices[1, 4], scores[1, 4], up_bias=bias, clamp=clamp
    )
    assert_array_equal(alone, y[1, 4])


@pytest.mark.parametrize("index", [-1, 6, 2**40])
def test_an_index_out_of_range_writes_nothing(random, index):
    weights, _ = stack(random, 8, 8)
    x, indices, out = np.ones((2, 8), np.float32), [[0], [index]], np.full((2, 1, 8), 7, np.float32)
    with pytest.raises(IndexError, match=f"token 1 is {index}"):
        oarlock.indexed_linear(x, weights, indices, out=out)
    with pytest.raises(IndexError, match=f"token 1 is {index}"):
        oarlock.gated_experts(x, weights, weights, weights, indices, [[1], [1]], out=out[:, 0])
    assert (out == 7).all()
    assert not oarlock.indexed_linear(x, weights, indices, ignore_index=index)[1].any()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("k", [0, 1, 8, 130])
def test_top_k_is_a_stable_sort(random, dtype, k):
    x = random.integers(-20, 20, (130, 3, 5)).astype(dtype).T
    order = np.argsort(-x, kind="stable")[..., :k]
    values, indices = oarlock.top_k(x, k)
    assert_array_equal(indices, order, strict=True)
    assert_array_equal(values, np.take_along_axis(x, order, -1), strict=True)
    with pytest.raises(ValueError, match="k is 131"):
        oarlock.top_k(x, 131)
