"""The key-value cache: what it stores, what it refuses, and the memory that it takes."""

import copy
import pickle
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import oarlock
import pytest
from numpy.testing import assert_array_equal


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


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
        ("must be f32, f16, bf16 or int8", lambda: oarlock.KeyValueCache(1, 1, 1, "int4")),
        ("value_size is 0", lambda: oarlock.KeyValueCache(1, 1, 1, value_size=0)),
        ("with a window can start", lambda: oarlock.KeyValueCache(1, 1, 1, start=1)),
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


def test_int8_rounds_each_group_of_32_and_pickles_exactly():
    k, v = normal(2, 140, 70) * np.exp(20 * normal(2, 140, 1)), normal(2, 140, 64)
    v[0, 0], v[0, 1, :32] = 0, np.finfo(np.float32).max
    cache = oarlock.KeyValueCache(2, 70, 140, "int8", value_size=64)
    cache.append(k, v)
    restored = pickle.loads(pickle.dumps(cache)).to_dense()
    for given, stored, again in zip((k, v), cache.to_dense(), restored, strict=True):
        for first in range(0, given.shape[-1], 32):
            group = np.s_[..., first : first + 32]
            assert (abs(stored - given)[group] <= abs(given[group]).max(-1, keepdims=True) / 253.9).all()
        assert_array_equal(again, stored)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_append_that_fails_changes_no_cache(value):
    caches = [oarlock.KeyValueCache(1, 4, 200, "int8", window=150) for _ in range(2)]
    for cache in caches:
        cache.append(normal(1, 190, 4), normal(1, 190, 4))
    branch, before = caches[0].copy(), caches[0].to_dense()
    good, bad = normal(60, 1, 4), normal(60, 1, 4)
    bad[59, 0, 3] = value
    for words, call in [
        (f"the values hold {value}", lambda: oarlock.ragged_append(caches, good, bad, [0, 30, 60])),
        ("the cache is full", lambda: oarlock.ragged_append(caches, good, good, [0, 5, 60])),
        ("in the list twice", lambda: oarlock.ragged_append(caches[:1] * 2, good, good, [0, 30, 60])),
        ("1 sequences but 2 caches", lambda: oarlock.ragged_append(caches, good, good, [0, 60])),
        ("a list of KeyValueCache", lambda: oarlock.ragged_append([None], good, good, [0, 60])),
    ]:
        with pytest.raises((ValueError, IndexError, TypeError), match=words):
            call()
    for cache in [*caches, branch]:
        assert (cache.start, len(cache)) == (0, 190)
        assert_array_equal(cache.to_dense(), before)


@pytest.mark.parametrize("window", [1, 50, 129])
def test_a_window_outruns_the_capacity_with_the_bits_of_plain_attention(window, random):
    q, k, v = normal(4, 900, 8), normal(2, 900, 8), normal(2, 900, 3)
    expected = oarlock.attention(q, k, v, causal=True, window=window)
    cache = oarlock.KeyValueCache(2, 8, window + 39, value_size=3, window=window)
    while len(cache) < 900:
        new = np.s_[:, len(cache) : len(cache) + random.choice([1, 7, 40])]
        cache.append(k[new], v[new])
        assert_array_equal(oarlock.attention(q[new], cache, causal=True), expected[new])
        assert_array_equal(cache.to_dense()[0], k[:, cache.start : len(cache)])
        cache = random.choice([copy.copy, lambda each: pickle.loads(pickle.dumps(each)), lambda each: each])(
            cache
        )
    assert cache.start >= 900 - cache.capacity


@pytest.mark.parametrize("window", [None, 700])
def test_branches_with_spare_pages_keep_their_own_tokens(window, random):
    """A page is 256 KB here, so a branch soon takes several at a time."""
    branches = [(oarlock.KeyValueCache(2, 128, 10**5, window=window), np.empty(0))]
    for step in range(120):
        index = random.integers(len(branches))
        cache, marks = branches[index]
        if step % 30 == 29:
            branches.append((cache.copy(), marks))
        elif step % 13 == 12:
            cache.truncate(max(cache.start, len(cache) - random.choice([1, 300])))
        else:
            new = random.random(random.choice([1, 128, 500]), np.float32)
            cache.append(*[np.broadcast_to(new[:, None], (2, len(new), 128))] * 2)
            marks = np.concatenate([marks, new])
        branches[index] = cache, marks[: len(cache)]
    for cache, marks in branches:
        assert all((part == marks[cache.start :, None]).all() for part in cache.to_dense())


def test_what_a_window_has_dropped_is_refused():
    cache, k = oarlock.KeyValueCache(1, 4, 300, window=20), normal(1, 300, 4)
    cache.append(k, k)
    cache.append(k[:, :3], k[:, :3])
    assert cache.start == 281
    with pytest.raises(IndexError, match="sees token 280"):
        oarlock.attention(k[:, :4], cache, causal=True)
    with pytest.raises(ValueError, match="window is 21"):
        oarlock.attention(k[:, :1], cache, window=21)
    with pytest.raises(IndexError, match="dropped the first 281"):
        cache.truncate(280)
    cache.truncate(290)
    assert_array_equal(
        oarlock.attention(k[:, :1], cache, window=9),
        oarlock.attention(k[:, :1], k[:, :290], k[:, :290], window=9),
    )
    cache.truncate(0)
    cache.append(k[:, :2], k[:, :2])
    assert_array_equal(cache.to_dense(), [k[:, :2]] * 2)


def test_a_cache_pickled_by_release_0_2_opens():
    keys, values = normal(2, 2, 3, 4)

    class Old:
        def __reduce__(self):
            return oarlock._attention._restore, (9, "f32", keys, values)

    cache = pickle.loads(pickle.dumps(Old()))
    assert (cache.capacity, cache.window) == (9, None)
    assert_array_equal(cache.to_dense(), [keys, values])


def test_a_reader_is_safe_from_a_thread_that_frees_pages():
    cache, k, done = oarlock.KeyValueCache(2, 64, 2000), np.ones((2, 2000, 64), np.float32), threading.Event()

    def churn():
        while not done.is_set():
            cache.append(k[:, len(cache) :], k[:, len(cache) :])
            cache.truncate(1)

    cache.append(k, k)
    writer = threading.Thread(target=churn)
    writer.start()
    try:
        results = [oarlock.attention(k[:, :50], cache) for _ in range(30)]
    finally:
        done.set()
        writer.join()
    assert np.allclose(results, 1)


MEMORY = """
import mmap, numpy as np, oarlock
from pathlib import Path

def show_growth(last=[0]):
    now = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    print((now - last[0]) / 1e6)
    last[0] = now

chunk = np.ones((8, 500, 128), np.float32)
token = chunk[:, :1]
show_growth()
layers = [oarlock.KeyValueCache(8, 128, 16384) for _ in range(24)]
for cache in layers:
    cache.append(token, token)
show_growth()
for _ in range(16):
    cache.append(chunk, chunk)
show_growth()
branches = [cache.copy() for _ in range(16)]
for branch in branches:
    branch.append(token, token)
show_growth()
del branches, branch
show_growth()
cache.truncate(100)
show_growth()
sliding = oarlock.KeyValueCache(8, 128, 1024, window=512)
for _ in range(40):
    sliding.append(chunk, chunk)
show_growth()
narrow = [oarlock.KeyValueCache(1, 128, 1024, window=128) for _ in range(20)]
for cache in narrow * 60:
    cache.append(chunk[:1, :100], chunk[:1, :100])
show_growth()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_follows_use():
    printed = subprocess.run([sys.executable, "-c", MEMORY], capture_output=True, check=True).stdout
    _, one_token, prompt, branches, _, truncated, sliding, narrow = map(float, printed.split())
    assert one_token < 40
    assert 60 < prompt < 75
    assert branches < 40
    assert truncated < -55
    assert sliding < 20
    assert narrow < 12
