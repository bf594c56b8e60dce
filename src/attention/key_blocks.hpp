#pragma once

#include "core/machine.hpp"
#include "kernels/attention/weighing.hpp"
#include "oarlock/attention.hpp"
#include "weights/matrix.hpp"
#include "weights/panels.hpp"

// A block of one head's keys and values, as the right operands of attention's two products.

namespace oarlock {

/// In a cache a block is two packed weights: the keys [128, head_size], and the values' transpose. A head's
/// blocks lie end to end.
struct CacheLayout {
  CacheLayout(Storage storage, Index head_size, Index capacity)
      : keys({storage, kernels::keys_per_block, head_size}, nullptr),
        values({storage, head_size, kernels::keys_per_block}, nullptr),
        block_bytes(keys.bytes() + values.bytes()),
        head_bytes(ceil_div(capacity, kernels::keys_per_block) * block_bytes) {}
  explicit CacheLayout(const KeyValueCache& cache)
      : CacheLayout(cache.storage(), cache.head_size(), cache.capacity()) {}

  Panels keys;
  Panels values;
  Index block_bytes;
  Index head_bytes;
};

struct detail::CacheAccess {
  static std::byte* block(const KeyValueCache& cache, const CacheLayout& layout, Index head, Index block) {
    return static_cast<std::byte*>(cache.state_.memory.get()) + head * layout.head_bytes +
           block * layout.block_bytes;
  }
};

/// One head's keys and values: in a cache, or else in two matrices.
struct HeadKeys {
  const KeyValueCache* cache;
  Index head;
  Matrix keys;
  Matrix values;
  /// Each key's row in the matrices, or null if they are in order.
  const std::int32_t* rows;
};

/// Presents a head's blocks to the product kernels: where they lie if they can be read so, or else staged.
class KeyBlock {
 public:
  static Index scratch_bytes(Index head_size, Index value_size);

  /// `rows` is how many queries will meet each block. For `combine_weighted_only`, it is `many_rows`.
  static constexpr Index many_rows = 1024;
  KeyBlock(const HeadKeys& source, Index head_size, Index value_size, Index rows, std::byte* scratch,
           const Machine& machine);

  /// Moves to a block, of which the first `keys` will be read.
  void open(Index block, Index keys, bool has_next);

  /// Writes `scale` times the scores of `rows` staged queries, for whole lines of keys.
  void score(const Matrix& queries, Index rows, kernels::KeyRange lines, float scale, float* scores) const;

  /// Writes the records' weighted sums of values, for keys from the start of a line.
  void combine(const float* weights, Index rows, kernels::KeyRange keys, kernels::Records records) const;

  /// The same for one row, but a key whose weight is 0 counts for nothing even if its value is not finite.
  void combine_weighted_only(const float* weights, kernels::KeyRange keys, kernels::Records record) const;

 private:
  /// A right operand, and the kernel that reads it.
  struct Operand {
    const std::byte* data;
    Index line_stride;
    Index panel_stride;
    Index steps_per_line;
    kernels::BlockKernel multiply;
    kernels::Region next = {};
  };

  Operand plain(const void* data, Index line_stride, Index panel_stride) const;
  Matrix rows_of(const Matrix& all, Index block, Index keys, Index size) const;
  Operand from_cache(Panels panels, std::byte* data, Index outputs, Index inputs, std::byte* scratch) const;

  const HeadKeys& source_;
  Index head_size_;
  Index value_size_;
  Index rows_;
  std::byte* key_scratch_;
  std::byte* value_scratch_;
  std::byte* gathered_;
  const Machine& machine_;
  Operand keys_{};
  Operand values_{};
};

}  // namespace oarlock
