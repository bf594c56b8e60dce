#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "oarlock/cache.hpp"
#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/packed.hpp"
#include "oarlock/ragged.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/view.hpp"

// Fused attention for the CPU, in memory that does not grow with the tokens. Each operand is f32, bf16 or
// f16, with any strides; sums are f32. A query's result depends on that query and the keys that it sees, and
// not on the batch, the chunking of a prompt, the thread count or the CPU.

namespace oarlock {

struct AttentionOptions {
  /// Whether a query sees only the keys up to its own position. The last query is at the last key's.
  bool causal = false;
  /// Multiplies the scores. Default: 1 / sqrt(head_size).
  std::optional<double> scale = {};
  /// Broadcasts to [..., heads, queries, keys]. A bool is true where a key is seen; a float is added to the
  /// score.
  Held<ConstView> mask = {};
  /// If given, a query sees only the keys that are fewer than this many positions away.
  std::optional<std::int64_t> window = {};
  /// If given, a score becomes softcap·tanh(score / softcap), before the slopes and the mask.
  std::optional<double> softcap = {};
  /// [heads]: one more score in each query's softmax, which has no value.
  Held<ConstView> sinks = {};
  /// [heads]: a score loses its head's slope for each position between the query and the key.
  Held<ConstView> alibi_slopes = {};
  /// `full` or `int16`.
  Arithmetic arithmetic = Arithmetic::full;
  /// For an engine's own cache, i32 [keys]: key j is row `key_rows[j]` of k and v, which are read in place.
  Held<ConstView> key_rows = {};
  /// In place of `causal` and `window`, i32 [queries, 2]: the first key that each query sees, and one past
  /// its last. Neither may fall from one query to the next. These two options need k and v, and are
  /// contiguous.
  Held<ConstView> key_ranges = {};
  /// [heads]: multiplies a float mask, so that heads can share one of distances.
  Held<ConstView> mask_scales = {};
  /// Whether a k or v of u8 holds contiguous rows of GGUF's Q8_0 blocks.
  bool reads_q8_0 = false;
};

/// out = softmax(scale·q·kᵀ + mask)·v, for q [..., heads, queries, head_size], k [..., key heads, keys,
/// head_size], v [..., key heads, keys, value_size] and out [..., heads, queries, value_size]. Each key head
/// serves a run of neighbouring query heads. The leading axes of k and v broadcast to q's.
OARLOCK_API void attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                           const AttentionOptions& options = {}, const Context& context = {});

/// The same on all that a cache holds. Append the queries' own keys first.
OARLOCK_API void attention(const ConstView& q, const KeyValueCache& cache, const View& out,
                           const AttentionOptions& options = {}, const Context& context = {});

/// One step for several sequences of any lengths: q and out are [sequences, heads, queries, head_size]. A
/// mask is as long as the longest.
OARLOCK_API void attention(const ConstView& q, std::span<const KeyValueCache* const> caches, const View& out,
                           const AttentionOptions& options = {}, const Context& context = {});

/// Sequences laid end to end, with no padding: q, k, v and out are [rows, heads, size]. A mask
/// broadcasts to [rows, heads, the most keys of a sequence].
OARLOCK_API void ragged_attention(const ConstView& q, Offsets query_offsets, const ConstView& k,
                                  const ConstView& v, Offsets key_offsets, const View& out,
                                  const AttentionOptions& options = {}, const Context& context = {});

/// The same with a cache for each sequence, so that prompts and decoding steps share a call.
OARLOCK_API void ragged_attention(const ConstView& q, Offsets query_offsets,
                                  std::span<const KeyValueCache* const> caches, const View& out,
                                  const AttentionOptions& options = {}, const Context& context = {});

}  // namespace oarlock
