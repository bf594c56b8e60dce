"""Fused attention. A query gets the same bits whatever the batch, the chunking, the threads and the CPU."""

import typing
from collections.abc import Callable, Sequence
from operator import index
from typing import Any, Literal

from oarlock import _core
from oarlock._arrays import BF16, F16, F32, F64, Array, Operand, Out, cast, indices, widened
from oarlock._core import as_array

CacheStorage = Literal["f32", "f16", "bf16"]


def _tokens(x: Operand) -> Array:
    array = as_array(x)
    return array if array.dtype in (F32, BF16, F16) else widened(x, F32)


class KeyValueCache:
    """The keys and values of one sequence in one layer, arranged for `attention`. `len` gives its tokens.

    Any number of threads may read one. Changing it takes exclusive use. A call that fails leaves it
    unchanged.
    """

    __slots__ = ("__weakref__", "_cache")

    def __init__(self, heads: int, head_size: int, capacity: int, storage: CacheStorage = "f32") -> None:
        self._cache = _core.Cache(index(heads), index(head_size), index(capacity), str(storage))

    @property
    def heads(self) -> int:
        """The key heads."""
        return self._cache.heads

    @property
    def head_size(self) -> int:
        """The elements of one key, and of one value."""
        return self._cache.head_size

    @property
    def capacity(self) -> int:
        """The most tokens that it can hold."""
        return self._cache.capacity

    @property
    def storage(self) -> str:
        """How it holds its values: "f32", "f16" or "bf16"."""
        return self._cache.storage

    def append(self, keys: Operand, values: Operand) -> None:
        """Adds tokens. Both are [heads, tokens, head_size], and may have leading axes of length 1.

        A finite value that the storage would make infinite is a `ValueError`.
        """
        self._cache.append(_tokens(keys), _tokens(values))

    def truncate(self, tokens: int) -> None:
        """Keeps the first `tokens`."""
        self._cache.truncate(index(tokens))

    def copy(self) -> "KeyValueCache":
        """An independent cache with the same tokens and capacity."""
        other = object.__new__(KeyValueCache)
        other._cache = self._cache.clone()
        return other

    def to_dense(self) -> tuple[Array, Array]:
        """The keys and the values as they are stored, in float32."""
        return self._cache.read()

    def __len__(self) -> int:
        return self._cache.size

    def __reduce__(self) -> tuple[Callable[..., "KeyValueCache"], tuple[Any, ...]]:
        return _restore, (self.capacity, self.storage, *self.to_dense())

    def __repr__(self) -> str:
        sizes = f"heads={self.heads}, head_size={self.head_size}, capacity={self.capacity}"
        return f"KeyValueCache({sizes}, storage={self.storage!r}, tokens={len(self)})"


def _restore(capacity: int, storage: CacheStorage, keys: Array, values: Array) -> KeyValueCache:
    cache = KeyValueCache(keys.shape[0], keys.shape[2], capacity, storage)
    cache.append(keys, values)
    return cache


def _mask(mask: Operand) -> Array:
    array = as_array(mask)
    return cast(array, F32) if array.dtype == F64 else array


def attention(
    q: Operand,
    k: Operand | KeyValueCache | Sequence[KeyValueCache],
    v: Operand | None = None,
    causal: bool = False,
    scale: float | None = None,
    mask: Operand | None = None,
    window: int | None = None,
    *,
    out: Out = None,
) -> Array:
    """softmax(scale * q @ k.T + mask) @ v, for operands [..., heads, tokens, head_size].

    k and v may have fewer heads than q, each serving a run of neighbouring ones. In their place, pass a
    `KeyValueCache`, or a list with one for each sequence of q [sequences, heads, tokens, head_size].

    With `causal`, a query sees only the keys up to its own position, and the last query is at the last key's.
    With `window`, it sees only those fewer than that many positions away. A boolean `mask` is true where a
    key is seen, and a float one is added. A query that sees no key gives zeros.
    """
    causal = bool(causal)
    scale = None if scale is None else float(scale)
    mask = None if mask is None else _mask(mask)
    window = None if window is None else index(window)
    if isinstance(k, KeyValueCache) and v is None:
        return _core.attention_on_cache(_tokens(q), k._cache, causal, scale, mask, window, out)
    caches = (
        [each._cache for each in k if isinstance(each, KeyValueCache)] if isinstance(k, list | tuple) else []
    )
    if v is None and isinstance(k, list | tuple) and len(caches) == len(k):
        return _core.attention_on_caches(_tokens(q), caches, causal, scale, mask, window, out)
    if v is None or caches or isinstance(k, KeyValueCache):
        raise TypeError("attention: pass k and v, or else a KeyValueCache or a list of them")
    return _core.attention(
        _tokens(q), _tokens(typing.cast(Operand, k)), _tokens(v), causal, scale, mask, window, out
    )


def ragged_attention(
    q: Operand,
    query_offsets: Operand,
    k: Operand,
    v: Operand,
    key_offsets: Operand | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    out: Out = None,
) -> Array:
    """`attention` for sequences laid end to end, with operands [rows, heads, head_size].

    `key_offsets` defaults to `query_offsets`.
    """
    starts = indices("offsets", query_offsets)
    key_starts = starts if key_offsets is None else indices("offsets", key_offsets)
    return _core.ragged_attention(
        _tokens(q), starts, _tokens(k), _tokens(v), key_starts, bool(causal), scale, window, out
    )
