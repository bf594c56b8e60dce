"""Fused attention. A query gets the same bits whatever the batch, the chunking, the threads and the CPU."""

import typing
from collections.abc import Callable, Sequence
from operator import index
from typing import Any, Literal

from oarlock import _core
from oarlock._arrays import BF16, F16, F32, F64, Array, Operand, Out, cast, indices, widened
from oarlock._core import as_array

CacheStorage = Literal["f32", "f16", "bf16", "int8"]
AttentionArithmetic = Literal["full", "int16"]


def _tokens(x: Operand) -> Array:
    array = as_array(x)
    return array if array.dtype in (F32, BF16, F16) else widened(x, F32)


class KeyValueCache:
    """The keys and values of one sequence in one layer, arranged for `attention` in pages of 128 tokens.

    `len` gives the tokens of the sequence. With a `window`, `append` drops those that its own tokens cannot
    see, so the sequence may outrun `capacity`. `start` is the position of the first token, to restore such a
    cache. A call that fails leaves it unchanged.
    """

    __slots__ = ("__weakref__", "_cache")

    def __init__(
        self,
        heads: int,
        head_size: int,
        capacity: int,
        storage: CacheStorage = "f32",
        *,
        value_size: int | None = None,
        window: int | None = None,
        start: int = 0,
    ) -> None:
        value_size = None if value_size is None else index(value_size)
        window = None if window is None else index(window)
        self._cache = _core.Cache(
            index(heads), index(head_size), index(capacity), str(storage), value_size, window, index(start)
        )

    @property
    def heads(self) -> int:
        """The key heads."""
        return self._cache.heads

    @property
    def head_size(self) -> int:
        """The elements of one key."""
        return self._cache.head_size

    @property
    def value_size(self) -> int:
        """The elements of one value."""
        return self._cache.value_size

    @property
    def window(self) -> int | None:
        """The window that `attention` takes, unless it is given a smaller one."""
        return self._cache.window

    @property
    def start(self) -> int:
        """How many tokens the window has dropped."""
        return self._cache.start

    @property
    def capacity(self) -> int:
        """The most tokens that it can hold."""
        return self._cache.capacity

    @property
    def storage(self) -> str:
        """How it holds its values: "f32", "f16", "bf16" or "int8"."""
        return self._cache.storage

    def append(self, keys: Operand, values: Operand) -> None:
        """Adds tokens. Both are [heads, tokens, size], and may have leading axes of length 1.

        A value that the storage cannot hold is a `ValueError`.
        """
        self._cache.append(_tokens(keys), _tokens(values))

    def truncate(self, tokens: int) -> None:
        """Keeps the first `tokens`, which is 0 or at least `start`, and frees the pages of the rest."""
        self._cache.truncate(index(tokens))

    def copy(self) -> "KeyValueCache":
        """An independent cache with the same tokens. They share each page until one of them writes to it."""
        other = object.__new__(KeyValueCache)
        other._cache = self._cache.clone()
        return other

    def to_dense(self) -> tuple[Array, Array]:
        """The keys and the values from `start` on, as they are stored, in float32."""
        return self._cache.read()

    def __len__(self) -> int:
        return self._cache.size

    def __copy__(self) -> "KeyValueCache":
        return self.copy()

    def __deepcopy__(self, _memo: object) -> "KeyValueCache":
        return self.copy()

    def __reduce__(self) -> tuple[Callable[..., "KeyValueCache"], tuple[Any, ...]]:
        return _restore, (self.capacity, self.storage, *self.to_dense(), self.window, self.start)

    def __repr__(self) -> str:
        sizes = f"heads={self.heads}, head_size={self.head_size}, capacity={self.capacity}"
        value_size = f", value_size={self.value_size}" if self.value_size != self.head_size else ""
        window = f", window={self.window}" if self.window else ""
        return f"KeyValueCache({sizes}, storage={self.storage!r}{value_size}{window}, tokens={len(self)})"


def _restore(
    capacity: int,
    storage: CacheStorage,
    keys: Array,
    values: Array,
    window: int | None = None,
    start: int = 0,
) -> KeyValueCache:
    heads, _, head_size = keys.shape
    cache = KeyValueCache(
        heads, head_size, capacity, storage, value_size=values.shape[2], window=window, start=start
    )
    cache.append(keys, values)
    return cache


def _caches_in(candidate: object) -> list[_core.Cache] | None:
    if isinstance(candidate, list | tuple) and all(isinstance(each, KeyValueCache) for each in candidate):
        return [each._cache for each in candidate]
    return None


def ragged_append(caches: Sequence[KeyValueCache], keys: Operand, values: Operand, offsets: Operand) -> None:
    """Appends to each cache its own rows of `keys` and `values`, which are [rows, heads, size].

    If it fails, no cache has changed.
    """
    if (listed := _caches_in(caches)) is None:
        raise TypeError("ragged_append: caches must be a list of KeyValueCache")
    _core.ragged_append(listed, _tokens(keys), _tokens(values), indices("offsets", offsets))


def _mask(mask: Operand) -> Array:
    array = as_array(mask)
    return cast(array, F32) if array.dtype == F64 else array


def _options(
    causal: bool,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    arithmetic: AttentionArithmetic,
    mask: Operand | None,
    sinks: Operand | None,
    alibi_slopes: Operand | None,
) -> Any:
    return (
        bool(causal),
        None if scale is None else float(scale),
        None if window is None else index(window),
        None if softcap is None else float(softcap),
        str(arithmetic),
        None if mask is None else _mask(mask),
        None if sinks is None else _tokens(_mask(sinks)),
        None if alibi_slopes is None else _tokens(_mask(alibi_slopes)),
    )


def _keys(operation: str, k: object, v: Operand | None) -> tuple[Array, Array]:
    first = k[0] if isinstance(k, list | tuple) and k else k
    if v is None or isinstance(first, KeyValueCache):
        one = "a KeyValueCache or a list of them" if operation == "attention" else "a list of KeyValueCache"
        raise TypeError(f"{operation}: pass k and v, or else {one}")
    return _tokens(typing.cast(Operand, k)), _tokens(v)


def attention(
    q: Operand,
    k: Operand | KeyValueCache | Sequence[KeyValueCache],
    v: Operand | None = None,
    causal: bool = False,
    scale: float | None = None,
    mask: Operand | None = None,
    window: int | None = None,
    *,
    softcap: float | None = None,
    sinks: Operand | None = None,
    alibi_slopes: Operand | None = None,
    arithmetic: AttentionArithmetic = "full",
    out: Out = None,
) -> Array:
    """softmax(scale * q @ k.T + mask) @ v, for operands [..., heads, tokens, head_size].

    k and v may have fewer heads than q, each serving a run of neighbouring ones. In their place, pass a
    `KeyValueCache`, or a list with one for each sequence of q [sequences, heads, tokens, head_size].

    With `causal`, a query sees only the keys up to its own position, and the last query is at the last key's.
    With `window`, it sees only those fewer than that many positions away. A boolean `mask` is true where a
    key is seen, and a float one is added. A query that sees no key gives zeros.

    With `softcap`, a score first becomes softcap * tanh(score / softcap). It then loses its head's
    `alibi_slopes` for each position between query and key. `sinks` gives each head one more score, which has
    no value. `arithmetic="int16"` is faster on prompts, with a relative error near 2e-4.
    """
    options = _options(causal, scale, window, softcap, arithmetic, mask, sinks, alibi_slopes)
    if v is None and isinstance(k, KeyValueCache):
        return _core.attention_on_cache(_tokens(q), k._cache, options, out)
    if v is None and (caches := _caches_in(k)) is not None:
        return _core.attention_on_caches(_tokens(q), caches, options, out)
    return _core.attention(_tokens(q), *_keys("attention", k, v), options, out)


def ragged_attention(
    q: Operand,
    query_offsets: Operand,
    k: Operand | Sequence[KeyValueCache],
    v: Operand | None = None,
    key_offsets: Operand | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Operand | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Operand | None = None,
    alibi_slopes: Operand | None = None,
    arithmetic: AttentionArithmetic = "full",
    out: Out = None,
) -> Array:
    """`attention` for sequences laid end to end, with operands [rows, heads, head_size].

    `key_offsets` defaults to `query_offsets`. In place of k, v and those, pass a list with a `KeyValueCache`
    for each sequence. A `mask` broadcasts to [rows, heads, the most keys of a sequence].
    """
    options = _options(causal, scale, window, softcap, arithmetic, mask, sinks, alibi_slopes)
    starts = indices("offsets", query_offsets)
    if v is None and key_offsets is None and (caches := _caches_in(k)) is not None:
        return _core.ragged_attention_on_caches(_tokens(q), starts, caches, options, out)
    key_starts = starts if key_offsets is None else indices("offsets", key_offsets)
    return _core.ragged_attention(
        _tokens(q), starts, *_keys("ragged_attention", k, v), key_starts, options, out
    )
