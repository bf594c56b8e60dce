"""Attention, against f64."""

import ml_dtypes
import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def reference(
    q, k, v, causal=False, scale=None, mask=None, window=None, softcap=None, sinks=None, alibi_slopes=None
):
    q, k, v = (np.asarray(each, np.float64) for each in (q, k, v))
    k, v = (np.repeat(each, q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    behind = np.arange(k.shape[-2] - q.shape[-2], k.shape[-2])[:, None] - np.arange(k.shape[-2])
    if softcap is not None:
        scores = softcap * np.tanh(scores / softcap)
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * abs(behind)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    scores = np.where((causal & (behind < 0)) | (abs(behind) >= (window or np.inf)), -np.inf, scores)
    sink = np.broadcast_to(-np.inf if sinks is None else sinks[:, None, None], (*scores.shape[:-1], 1))
    scores = np.concatenate([scores, sink], -1)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    return weights[..., :-1] @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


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


@pytest.mark.parametrize("arithmetic", ["full", "int16"])
def test_extreme_scores_have_stated_results(arithmetic):
    q, k, v = np.ones((4, 1), np.float32), np.ones((2, 1), np.float32), np.float32([[2], [4]])
    mask = np.float32([[-np.inf, -np.inf], [-np.inf, 0], [np.inf, 0], [-3e38, 3e38]])
    assert_allclose(
        oarlock.attention(q, k, v, mask=mask, arithmetic=arithmetic), [[0], [4], [np.nan], [4]], 1e-6
    )
    v[0] = np.nan
    assert_allclose(oarlock.attention(q, k, v, mask=np.array([False, True]), arithmetic=arithmetic), 4, 1e-6)
    assert np.isnan(oarlock.attention(q, k, v, arithmetic=arithmetic)).all()


HEADS = 6
OPTIONS = {
    "softcap": {"softcap": 1.5},
    "sinks": {"sinks": np.float32([3, -1, 0, 8, -np.inf, 100])},
    "alibi": {"alibi_slopes": 2.0 ** -np.arange(1, HEADS + 1)},
}
OPTIONS["all"] = OPTIONS["softcap"] | OPTIONS["sinks"] | OPTIONS["alibi"]
OPTIONS["none"] = {}


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def cache_of(k, v, storage="f32"):
    cache = oarlock.KeyValueCache(len(k), k.shape[-1], k.shape[-2], storage, value_size=v.shape[-1])
    cache.append(k, v)
    return cache


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("reach", [{}, {"causal": True}, {"window": 70}, {"causal": True, "window": 140}])
@pytest.mark.parametrize("masked", [None, bool, np.float32])
@pytest.mark.parametrize(("arithmetic", "tolerance"), [("full", 2e-6), ("int16", 4e-4)])
def test_each_option_matches_f64_on_arrays_and_caches(name, reach, masked, arithmetic, tolerance):
    q, k, v, noise = normal(HEADS, 45, 33), normal(2, 300, 33), normal(2, 300, 20), normal(HEADS, 45, 300)
    options = OPTIONS[name] | reach | {"mask": noise > 0 if masked is bool else noise if masked else None}
    out = oarlock.attention(q, k, v, arithmetic=arithmetic, **options)
    assert relative_error(out, reference(q, k, v, **options)) < tolerance
    assert_array_equal(oarlock.attention(q, cache_of(k, v), arithmetic=arithmetic, **options), out)


@pytest.mark.parametrize(("arithmetic", "tolerance"), [("full", 2e-6), ("int16", 5e-4)])
@pytest.mark.parametrize("storage", ["f32", "f16", "bf16", "int8"])
@pytest.mark.parametrize("queries", [1, 9])
def test_deepseeks_heads_of_576_and_values_of_512(queries, storage, arithmetic, tolerance):
    q, k = normal(8, queries, 576), normal(1, 200, 576)
    cache = cache_of(k, k[..., :512], storage)
    out = oarlock.attention(q, cache, causal=True, arithmetic=arithmetic)
    assert relative_error(out, reference(q, *cache.to_dense(), causal=True)) < tolerance
    assert_array_equal(out, oarlock.attention(q, *cache.to_dense(), causal=True, arithmetic=arithmetic))


def hard_inputs():
    q, k, v = (normal(2, 600, 128, seed=seed) for seed in range(3))
    outliers = np.where(np.arange(128) % 50 == 0, 20, 1).astype(np.float32)
    sizes = np.exp(3 * normal(2, 600, 1))
    yield "sharp scores", (4 * q, 2 * k, v)
    yield "outlying channels", (q, k * outliers, v * outliers)
    yield "values of any size", (q, k, v * sizes)
    yield "values with a mean", (3 * q, k, v + 5)
    yield "all at their limit", (np.ones_like(q), np.ones_like(k), np.ones_like(v))
    yield "huge keys", (q * 1e-25, k * 1e25, v * 1e30)
    yield "tiny keys", (q * 1e25, k * 1e-25, v * 1e-25)
    yield "zeros among them", (q * (sizes > 1), k * (sizes < 2), v * (sizes > 0.5))


@pytest.mark.parametrize(
    ("_name", "operands"), list(hard_inputs()), ids=lambda each: each if type(each) is str else ""
)
def test_int16_is_within_a_thousandth(_name, operands):
    out = oarlock.attention(*operands, causal=True, arithmetic="int16")
    assert relative_error(out, reference(*operands, causal=True)) < 1e-3


@pytest.mark.parametrize("arithmetic", ["full", "int16"])
@pytest.mark.parametrize("storage", ["f32", "int8"])
def test_prompts_and_steps_share_a_call_and_an_append(storage, arithmetic):
    pasts, starts = [0, 130, 7, 255], [0, 40, 41, 41, 44]
    caches = [oarlock.KeyValueCache(2, 8, 300, storage, value_size=5) for _ in pasts]
    for cache, past in zip(caches, pasts, strict=True):
        cache.append(normal(2, past, 8), normal(2, past, 5))
    alone = [cache.copy() for cache in caches]
    q, k, v, mask = normal(44, HEADS, 8), normal(44, 2, 8), normal(44, 2, 5), normal(44, 1, 258)
    options = OPTIONS["all"] | {"causal": True, "window": 200, "arithmetic": arithmetic}
    oarlock.ragged_append(caches, k, v, starts)
    out = oarlock.ragged_attention(q, starts, caches, mask=mask, **options)
    for s, cache in enumerate(alone):
        own_q, own_k, own_v, own_mask, own_out = (
            each[starts[s] : starts[s + 1]].swapaxes(0, 1) for each in (q, k, v, mask, out)
        )
        cache.append(own_k, own_v)
        assert_array_equal(
            own_out, oarlock.attention(own_q, cache, mask=own_mask[..., : len(cache)], **options)
        )
    keys, values = (
        np.concatenate(each, 1).swapaxes(0, 1)
        for each in zip(*map(oarlock.KeyValueCache.to_dense, caches), strict=True)
    )
    key_starts = np.cumsum([0, *map(len, caches)])
    assert_array_equal(
        out, oarlock.ragged_attention(q, starts, keys, values, key_starts, mask=mask, **options)
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"softcap": 0}, "softcap is 0"),
        ({"softcap": -1}, "softcap is -1"),
        ({"softcap": np.inf}, "softcap is inf"),
        ({"sinks": [1, 2, 3]}, r"sinks has shape \[3\] but must be \[2\]"),
        ({"sinks": [0, np.nan]}, r"sinks\[1\] is nan"),
        ({"sinks": [np.inf, 0]}, r"sinks\[0\] is inf"),
        ({"alibi_slopes": [0, np.inf]}, r"alibi_slopes\[1\] is inf"),
        ({"arithmetic": "int8"}, "must be full or int16"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, words):
    q = normal(2, 3, 4)
    with pytest.raises(ValueError, match=words):
        oarlock.attention(q, q, q, **options)
