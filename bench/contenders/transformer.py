"""Attention and the operations along rows, in the library that the argument names: oarlock or torch.

attention heads=12 key_heads=3 queries=128 keys=128 size=64 causal=1
rms_norm|layer_norm|softmax rows=256 width=768

With `cache=f32` or another storage, Oarlock keeps the keys in a KeyValueCache. It also takes
`arithmetic=int16`. With `cold=1`, both take turns among enough copies of the keys to overflow the caches.
"""

import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from protocol import Fields, Trial, serve, trial_of

Array = NDArray[Any]
NAME = sys.argv[1]
library = importlib.import_module(NAME)
COLD_BYTES = 270 << 20


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def own(array: Array) -> Any:
    return library.from_numpy(array).clone() if NAME == "torch" else array.copy()


def softmax_of(scores: Array) -> Array:
    powers: Array = np.exp(scores - scores.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def attention_call(q: Array, k: Array, v: Array, fields: Fields) -> Callable[[], Any]:
    causal = fields["causal"] == "1"
    if NAME == "torch":
        attend = library.nn.functional.scaled_dot_product_attention
        return functools.partial(
            attend, own(q), own(k), own(v), is_causal=causal, enable_gqa=len(k[0]) < len(q[0])
        )
    options = {"causal": causal, "arithmetic": fields.get("arithmetic", "full")}
    if "cache" not in fields:
        return functools.partial(library.attention, own(q), own(k), own(v), **options)
    cache = library.KeyValueCache(k.shape[1], k.shape[3], k.shape[2], fields["cache"])
    cache.append(k, v)
    return functools.partial(library.attention, own(q), cache, **options)


def attention(fields: Fields) -> Trial:
    heads, key_heads, queries, keys, size = (
        int(fields[name]) for name in ("heads", "key_heads", "queries", "keys", "size")
    )
    q, (k, v) = normal(1, heads, queries, size), normal(2, 1, key_heads, keys, size)
    element_bytes = {"f16": 2, "int8": 1}.get(fields.get("cache", ""), 4)
    copies = COLD_BYTES // (2 * k.size * element_bytes) + 1 if "cold" in fields else 1
    calls = [attention_call(q, k, v, fields) for _ in range(copies)]
    expected = softmax_of(k[0, -1].astype(float) @ q[0, -1, -1] / size**0.5) @ v[0, -1]
    error = float(abs(np.asarray(calls[0]())[0, -1, -1] - expected).max())
    turns = itertools.cycle(calls)
    return trial_of(calls[0] if copies == 1 else lambda: next(turns)(), error)


def along_rows(operation: str, fields: Fields) -> Trial:
    width = int(fields["width"])
    x, (weight, bias) = normal(int(fields["rows"]), width), normal(2, width)
    row = x[-1].astype(float) - (x[-1].mean() if operation == "layer_norm" else 0)
    normalised = row / np.sqrt(np.mean(row * row) + 1e-5) * weight
    expected, operands = {
        "softmax": (softmax_of(row), [-1]),
        "rms_norm": (normalised, [own(weight), 1e-5]),
        "layer_norm": (normalised + bias, [own(weight), own(bias), 1e-5]),
    }[operation]
    if NAME == "torch" and operation != "softmax":
        operands.insert(0, (width,))
    call = functools.partial(getattr(library, operation), own(x), *operands)
    return trial_of(call, float(abs(np.asarray(call())[-1] - expected).max()))


if __name__ == "__main__":
    by_rows = {name: functools.partial(along_rows, name) for name in ("softmax", "rms_norm", "layer_norm")}
    serve(f"{NAME} {library.__version__}", {"attention": attention, **by_rows})
