"""Norms, softmax, reductions and rotary embedding, against NumPy in a wider type."""

import ml_dtypes
import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_close(actual, expected, epsilons=8):
    tolerance = epsilons * np.finfo(actual.dtype).eps
    assert_allclose(actual, np.asarray(expected, np.float64), rtol=tolerance, atol=tolerance)


def normalised(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


@floats
@pytest.mark.parametrize("width", [1, 15, 64, 577, 5000])
def test_norms(dtype, width):
    x, residual = normal(3, 5, width, dtype=dtype), normal(5, width, dtype=dtype)
    weight, bias = normal(2, width, dtype=dtype)
    wide = (x + residual).astype(np.longdouble)
    assert_close(oarlock.rms_norm(x, weight, 1e-3, residual=residual), normalised(wide, 1e-3) * weight)
    expected = normalised(wide - wide.mean(-1, keepdims=True), 1e-5) * weight + bias
    assert_close(oarlock.layer_norm(x, weight, bias, residual=residual, sum_out=x), expected)
    assert_array_equal(x, wide)


@floats
def test_norms_of_huge_tiny_and_zero_rows(dtype):
    row, limits = normal(40, dtype=dtype), np.finfo(dtype)
    x = np.stack([row * (limits.max / 4), row * limits.tiny * 1024, row * 0, row, row])
    x[3, 7], x[4, 0] = np.inf, np.nan
    for norm, centred in [(oarlock.rms_norm, row), (oarlock.layer_norm, row - row.mean())]:
        unit = normalised(centred, 0)
        assert_close(norm(x, eps=0), [unit, unit, row * 0, row * np.nan, row * np.nan])


@floats
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_and_reductions(dtype, axis):
    x = normal(3, 37, 2100, dtype=dtype) * 5
    wide = x.astype(np.longdouble)
    logs = wide - np.log(np.exp(wide).sum(axis, keepdims=True))
    assert_close(oarlock.log_softmax(x, axis), logs)
    assert_close(oarlock.softmax(x, axis), np.exp(logs))
    assert_close(oarlock.sum(abs(x), axis), abs(wide).sum(axis))
    assert_array_equal(oarlock.max(x, axis), x.max(axis), strict=True)
    assert_array_equal(oarlock.argmax(x, axis), x.argmax(axis), strict=True)


def test_rows_with_special_values():
    x = np.float32([[-np.inf, -np.inf], [-np.inf, 3e38], [np.inf, 0], [1, np.nan], [2, 2]])
    assert_array_equal(oarlock.softmax(x), [[0, 0], [0, 1], [np.nan] * 2, [np.nan] * 2, [0.5, 0.5]])
    assert_array_equal(oarlock.log_softmax(x[:2]), [[-np.inf, -np.inf], [-np.inf, 0]])
    assert_array_equal(oarlock.max(x), x.max(-1))
    assert_array_equal(oarlock.argmax(x), x.argmax(-1))
    assert_array_equal(oarlock.sum(x[:, :0]), np.zeros(5))
    assert oarlock.sum(np.full(10**7, 0.1, np.float32)) == pytest.approx(1e6, rel=2e-6)


@floats
def test_log_and_sqrt(dtype):
    limits = np.finfo(dtype)
    special = [0, -0.0, -1, 1, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    x = np.concatenate(
        [
            np.exp(normal(3000, dtype=dtype) * 20),
            1 + normal(999, dtype=dtype) / 1000,
            np.array(special, dtype),
        ]
    )
    assert_allclose(oarlock.log(x), np.log(x.astype(np.longdouble)).astype(dtype), rtol=limits.eps)
    assert_array_equal(oarlock.sqrt(x), np.sqrt(x))


@floats
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("size", "pairs"), [(2, None), (64, None), (86, None), (21, 4)])
def test_rope(dtype, interleaved, size, pairs):
    x, positions = (
        normal(2, 3, 5, size, dtype=dtype),
        np.array([[[0, 1, 2, 99, 4000]], [[7, 7, 0, 131071, 5]]]),
    )
    given = None if pairs is None else normal(pairs)
    pairs = pairs or size // 2
    angles = positions[..., None] * (
        np.longdouble(500) ** (-np.arange(pairs, dtype=np.longdouble) / pairs)
        if given is None
        else given.astype(np.longdouble)
    )
    first, second = (
        (np.s_[..., 0 : 2 * pairs : 2], np.s_[..., 1 : 2 * pairs : 2])
        if interleaved
        else (np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs])
    )
    expected = x.astype(np.longdouble)
    expected[first] = x[first] * np.cos(angles) - x[second] * np.sin(angles)
    expected[second] = x[second] * np.cos(angles) + x[first] * np.sin(angles)
    turned = oarlock.rope(x, positions, given, base=500, interleaved=interleaved)
    # An angle in f64 is as exact as its frequency times its position.
    assert_close(turned, expected, 4 if dtype == np.float32 else 1e6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_computed_in_f32(dtype):
    x, weight = normal(20, 30, dtype=dtype), normal(30, dtype=dtype)
    for operation in [
        oarlock.softmax,
        oarlock.sum,
        lambda x: oarlock.rms_norm(x, weight),
        lambda x: oarlock.rope(x, np.arange(20)),
    ]:
        assert_array_equal(operation(x), operation(x.astype(np.float32)).astype(dtype), strict=True)


def test_bad_input_is_refused():
    x = normal(3, 8)
    for words, call in [
        ("the weight has shape", lambda: oarlock.rms_norm(x, x[0, :7])),
        ("eps is -1", lambda: oarlock.layer_norm(x, eps=-1)),
        ("axis is 2", lambda: oarlock.softmax(x, 2)),
        ("is empty", lambda: oarlock.argmax(x[:, :0])),
        ("position -4294967296 is outside", lambda: oarlock.rope(x, [0, -(2**32), 2])),
        ("positions", lambda: oarlock.rope(x, [0, 1])),
        ("must be even", lambda: oarlock.rope(x[:, :7], [0, 1, 2])),
        ("only 4 pairs", lambda: oarlock.rope(x, [0, 1, 2], np.ones(5))),
    ]:
        with pytest.raises((ValueError, IndexError), match=words):
            call()


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("eps", [0, 1e-12, 1e-5])
def test_layer_norm_of_a_constant_row_is_its_bias(isa, dtype, eps):
    constants = np.array([3.3, 1000.1, -0.1, 1e-30, 1e30, np.finfo(dtype).max], dtype)
    for width in 1, 7, 768, 5001:
        bias = np.arange(width, dtype=dtype)
        with oarlock.use(isa=isa):
            result = oarlock.layer_norm(np.repeat(constants[:, None], width, 1), None, bias, eps=eps)
        assert (result == bias).all()


@pytest.mark.parametrize("mean", [3.3, 1000.1, -1e6])
def test_layer_norm_sees_small_deviations_from_a_large_mean(mean, random):
    x = (mean * (1 + 1e-6 * random.standard_normal((5, 768)))).astype(np.float32)
    centred = x - x.mean(-1, np.float64, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-12)
    assert np.abs(oarlock.layer_norm(x, eps=1e-12) - expected).max() < 2e-6
