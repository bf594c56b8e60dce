#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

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
  /// For an engine's own cache, i32 [keys]: key j is row `key_rows[j]` of k and v, which are read in place.
  Held<ConstView> key_rows = {};
  /// In place of `causal` and `window`, i32 [queries, 2]: the first key that each query sees, and one past
  /// its last. Neither may fall from one query to the next. These two options need k and v, and are
  /// contiguous.
  Held<ConstView> key_ranges = {};
};

namespace detail {
struct CacheAccess;
}

/// The keys and values of one sequence in one layer, arranged for `attention`. It moves, and copies only by
/// `clone`. Any number of threads may read one; changing it takes exclusive use. A call that throws leaves it
/// unchanged.
class OARLOCK_API KeyValueCache {
 public:
  KeyValueCache() noexcept = default;
  /// `storage` is f32, f16 or bf16. Memory is touched only as the cache fills.
  KeyValueCache(std::int64_t heads, std::int64_t head_size, std::int64_t capacity,
                Storage storage = Storage::f32);
  KeyValueCache(KeyValueCache&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  KeyValueCache& operator=(KeyValueCache&& other) noexcept {
    state_ = std::exchange(other.state_, {});
    return *this;
  }

  /// Adds tokens: `keys` and `values` are [heads, tokens, head_size], and may have leading axes of length 1.
  /// It refuses a finite value that the storage would make infinite.
  void append(const ConstView& keys, const ConstView& values, const Context& context = {});
  /// Keeps the first `tokens`.
  void truncate(std::int64_t tokens);
  KeyValueCache clone() const;
  /// Writes what is stored to f32 views [heads, size, head_size].
  void read(const View& keys, const View& values) const;

  std::int64_t heads() const noexcept { return state_.heads; }
  std::int64_t head_size() const noexcept { return state_.head_size; }
  std::int64_t capacity() const noexcept { return state_.capacity; }
  /// The tokens that it holds.
  std::int64_t size() const noexcept { return state_.size; }
  Storage storage() const noexcept { return state_.storage; }

 private:
  friend struct detail::CacheAccess;

  struct State {
    std::int64_t heads = 0;
    std::int64_t head_size = 0;
    std::int64_t capacity = 0;
    std::int64_t size = 0;
    Storage storage = Storage::f32;
    std::shared_ptr<void> memory;
  };
  State state_;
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

/// Sequences laid end to end, with no padding: q, k, v and out are [rows, heads, size]. It takes no mask.
OARLOCK_API void ragged_attention(const ConstView& q, Offsets query_offsets, const ConstView& k,
                                  const ConstView& v, Offsets key_offsets, const View& out,
                                  const AttentionOptions& options = {}, const Context& context = {});

}  // namespace oarlock
