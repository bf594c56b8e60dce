"""Attention and its cache, against f64."""

import pickle

import ml_dtypes
import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def reference(q, k, v, causal=False, scale=None, mask=None, window=None):
    q, k, v = (np.asarray(each, np.float64) for each in (q, k, v))
    k, v = (np.repeat(each, q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    behind = np.arange(k.shape[-2] - q.shape[-2], k.shape[-2])[:, None] - np.arange(k.shape[-2])
    scores = np.where((causal & (behind < 0)) | (abs(behind) >= (window or np.inf)), -np.inf, scores)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


@pytest.mark.parametrize(
    ("queries", "keys", "size"), [(1, 1, 1), (1, 700, 64), (50, 20, 7), (300, 300, 80), (3, 0, 8)]
)
@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"window": 9}, {"causal": True, "window": 130, "scale": 0.5}]
)
@pytest.mark.parametrize("masked", [None, bool, np.float32, np.float16])
def test_attention_matches_f64(queries, keys, size, options, masked):
    q, k, v = normal(2, 6, queries, size), normal(2, 2, keys, size, seed=1), normal(1, 2, keys, size + 5)
    v = np.broadcast_to(v, (2, *v.shape[1:]))
    noise = normal(2, 1, queries, keys, seed=2)
    mask = (
        None
        if masked is None
        else noise > 0
        if masked is bool
        else np.where(noise > 1, -np.inf, noise).astype(masked)
    )
    assert_allclose(
        oarlock.attention(q, k, v, mask=mask, **options), reference(q, k, v, mask=mask, **options), atol=1e-5
    )


def test_halves_are_summed_in_f32_and_rounded_once():
    q, k, v = (normal(2, 40, 16, seed=seed).astype(ml_dtypes.bfloat16) for seed in range(3))
    wide = oarlock.attention(*(each.astype(np.float32) for each in (q, k, v)))
    assert_array_equal(oarlock.attention(q, k, v), wide.astype(ml_dtypes.bfloat16), strict=True)


def test_ragged_sequences_have_the_bits_that_they_have_alone():
    starts, key_starts = [0, 5, 5, 45, 46], [0, 150, 151, 191, 191]
    q, k, v = normal(46, 4, 8), normal(191, 2, 8), normal(191, 2, 3)
    out = oarlock.ragged_attention(q, starts, k, v, key_starts, causal=True)
    for s in range(4):
        rows, keys = slice(*starts[s : s + 2]), slice(*key_starts[s : s + 2])
        alone = oarlock.attention(*(each.swapaxes(0, 1) for each in (q[rows], k[keys], v[keys])), causal=True)
        assert_array_equal(out[rows], alone.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("storage", "dtype"), [("f32", np.float32), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)]
)
def test_a_cache_appends_truncates_and_copies(storage, dtype):
    k, v, q = normal(2, 200, 9), normal(2, 200, 9, seed=1), normal(2, 4, 1, 9)
    cache = oarlock.KeyValueCache(2, 9, 200, storage)
    cache.append(k[:, :131], v[:, :131])
    cache.append(np.full((1, 2, 5, 9), np.nan, np.float32), np.full((1, 2, 5, 9), np.inf, np.float32))
    cache.truncate(131)
    other, restored = cache.copy(), pickle.loads(pickle.dumps(cache))
    cache.append(k[:, 131:], v[:, 131:])
    assert (len(cache), len(other), len(restored)) == (200, 131, 131)
    k, v = k.astype(dtype), v.astype(dtype)
    assert_array_equal(cache.to_dense(), [k.astype(np.float32), v.astype(np.float32)])
    step = oarlock.attention(q, [cache, other], causal=True)
    assert_array_equal(step[0], oarlock.attention(q[0], k, v))
    assert_array_equal(step[1], oarlock.attention(q[1], k[:, :131], v[:, :131]))
    assert_array_equal(step[1], oarlock.attention(q[1], restored))


def test_extreme_scores_have_stated_results():
    q, k, v = np.ones((4, 1), np.float32), np.ones((2, 1), np.float32), np.float32([[2], [4]])
    mask = np.float32([[-np.inf, -np.inf], [-np.inf, 0], [np.inf, 0], [-3e38, 3e38]])
    assert_array_equal(oarlock.attention(q, k, v, mask=mask), [[0], [4], [np.nan], [4]])
    v[0] = np.nan
    assert_array_equal(oarlock.attention(q, k, v, mask=np.array([False, True])), np.full((4, 1), 4))


def test_bad_input_is_refused_and_leaves_the_cache_unchanged():
    cache, k = oarlock.KeyValueCache(2, 8, 4), normal(2, 3, 8)
    cache.append(k, k)
    for words, call in [
        ("the cache is full", lambda: cache.append(k, k)),
        (r"values has shape \[2, 1, 4\]", lambda: cache.append(k[:, :1], k[:, :1, :4])),
        ("cannot keep 4", lambda: cache.truncate(4)),
        ("3 query heads", lambda: oarlock.attention(normal(3, 1, 8), cache)),
        ("head size is 4", lambda: oarlock.attention(normal(2, 1, 4), cache)),
        ("the mask", lambda: oarlock.attention(k, cache, mask=np.ones((3, 4), bool))),
        ("window is 0", lambda: oarlock.attention(k, cache, window=0)),
        ("2 sequences but there are 1", lambda: oarlock.attention(normal(2, 2, 1, 8), [cache])),
        ("pass k and v", lambda: oarlock.attention(k, k)),
        ("f64 but must be f32", lambda: oarlock.attention(k.astype(float), cache)),
        ("must be f32, f16 or bf16", lambda: oarlock.KeyValueCache(1, 1, 1, "int8")),
        ("overflow", lambda: oarlock.KeyValueCache(2**40, 2**20, 2**20)),
    ]:
        with pytest.raises((ValueError, IndexError, TypeError, OverflowError), match=words):
            call()
    assert_array_equal(cache.to_dense(), [k, k])


@pytest.mark.parametrize(
    ("storage", "dtype", "value"),
    [
        ("f16", np.float32, 70000),
        ("f16", np.float32, -65520),
        ("f16", "bfloat16", 1e5),
        ("bf16", np.float32, 3.4e38),
    ],
)
@pytest.mark.parametrize("side", ["keys", "values"])
def test_a_cache_refuses_what_it_would_make_infinite(storage, dtype, value, side, random):
    q, k, v = random.standard_normal((3, 2, 5, 9), np.float32)
    cache = oarlock.KeyValueCache(2, 9, 300, storage)
    cache.append(k, v)
    before = oarlock.attention(q, cache)
    tokens = {name: np.ones((2, 200, 9), dtype) for name in ("keys", "values")}
    tokens[side][1, 150, 8] = value
    with pytest.raises(ValueError, match=f"the {side} hold .* too large for a cache in {storage}"):
        cache.append(**tokens)
    assert len(cache) == 5
    assert (oarlock.attention(q, cache) == before).all()


def test_a_cache_keeps_its_largest_value_and_a_given_infinity():
    cache = oarlock.KeyValueCache(1, 2, 1, "f16")
    cache.append(np.float32([[[65519, 0]]]), np.float32([[[0, -np.inf]]]))
    assert [part.ravel().tolist() for part in cache.to_dense()] == [[65504, 0], [0, -np.inf]]
