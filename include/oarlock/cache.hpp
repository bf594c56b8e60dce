#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/ragged.hpp"
#include "oarlock/storage.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

namespace detail {
struct CacheAccess;
}

struct CacheOptions {
  /// Default: the head size.
  std::optional<std::int64_t> value_size = {};
  /// If given, `append` drops the tokens that lie this many positions or more before its first, and
  /// `attention` takes this window unless it is given a smaller one.
  std::optional<std::int64_t> window = {};
  /// The position of the first token, to restore a cache whose window has moved.
  std::int64_t start = 0;
};

/// The keys and values of one sequence in one layer, arranged for `attention` in pages of 128 tokens. It
/// moves, and copies only by `clone`. Any number of threads may read one; changing it takes exclusive use of
/// it, but not of its clones. A call that throws leaves it unchanged.
class OARLOCK_API KeyValueCache {
 public:
  KeyValueCache() noexcept = default;
  /// `storage` is f32, f16, bf16 or int8. `capacity` limits the tokens that it holds.
  KeyValueCache(std::int64_t heads, std::int64_t head_size, std::int64_t capacity,
                Storage storage = Storage::f32, const CacheOptions& options = {});
  KeyValueCache(KeyValueCache&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  KeyValueCache& operator=(KeyValueCache&& other) noexcept {
    state_ = std::exchange(other.state_, {});
    return *this;
  }

  /// Adds tokens: `keys` [heads, tokens, head_size] and `values` [heads, tokens, value_size], which may have
  /// leading axes of length 1. It refuses a value that the storage cannot hold.
  void append(const ConstView& keys, const ConstView& values, const Context& context = {});
  /// Keeps the tokens before this position, which is 0 or at least `start`, and frees the pages of the rest.
  void truncate(std::int64_t tokens);
  /// Shares its pages with the copy, until either writes to one.
  KeyValueCache clone() const;
  /// Writes what it holds to f32 views [heads, size − start, head_size or value_size].
  void read(const View& keys, const View& values) const;

  std::int64_t heads() const noexcept { return state_.heads; }
  std::int64_t head_size() const noexcept { return state_.head_size; }
  std::int64_t value_size() const noexcept { return state_.value_size; }
  std::int64_t capacity() const noexcept { return state_.capacity; }
  std::optional<std::int64_t> window() const noexcept { return state_.window; }
  Storage storage() const noexcept { return state_.storage; }
  /// The tokens of its sequence, of which a window has dropped the first `start`.
  std::int64_t size() const noexcept { return state_.size; }
  std::int64_t start() const noexcept { return state_.start; }

 private:
  friend struct detail::CacheAccess;

  struct State {
    std::int64_t heads = 0;
    std::int64_t head_size = 0;
    std::int64_t value_size = 0;
    std::int64_t capacity = 0;
    std::optional<std::int64_t> window;
    Storage storage = Storage::f32;
    std::int64_t start = 0;
    std::int64_t size = 0;
    /// From the page of `start`.
    std::vector<std::shared_ptr<std::byte>> pages;
    /// What it has grown by since it was made, cloned or cut, less what its window has passed.
    std::int64_t own_bytes = 0;
  };
  State state_;
};

/// Appends to each cache its own rows of `keys` and `values`, which are [rows, heads, size]. If it throws,
/// none has changed.
OARLOCK_API void ragged_append(std::span<KeyValueCache* const> caches, const ConstView& keys,
                               const ConstView& values, Offsets offsets, const Context& context = {});

}  // namespace oarlock
