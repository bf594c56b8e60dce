#pragma once

#include "core/machine.hpp"
#include "kernels/attention/weighing.hpp"
#include "oarlock/attention.hpp"
#include "product/operands.hpp"

// A block of one head's keys and values, as the right operands of attention's two products.

namespace oarlock {

/// In a cache a block is two packed weights: the keys [128, head_size], and the values' transpose. A head's
/// blocks lie end to end.
struct CacheLayout {
  CacheLayout(Storage storage, Index head_size, Index capacity)
      : keys({.storage = storage, .outputs = kernels::keys_per_block, .inputs = head_size}, nullptr),
        values({.storage = storage, .outputs = head_size, .inputs = kernels::keys_per_block}, nullptr),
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

/// How many queries will meet each block, to ask for operands that `combine_weighted_only` can read.
inline constexpr Index many_rows = 1024;

/// Presents a head's blocks to the product's schemes: where they lie if they can be read so, or else
/// unpacked.
class KeyBlock {
 public:
  /// `rows` is how many queries will meet each block.
  KeyBlock(const HeadKeys& source, Index head_size, Index value_size, Index rows, const Machine& machine,
           Arena& arena);

  /// Moves to a block, of which the first `keys` will be read.
  void open(Index block, Index keys, bool has_next);

  /// Writes `scale` times the scores of `rows` staged queries, for whole lines of keys.
  void score(const Matrix& queries, Index rows, kernels::KeyRange lines, float scale, float* scores) const;

  /// Writes the records' weighted sums of values, for keys from the start of a line.
  void combine(const float* weights, Index rows, kernels::KeyRange keys, kernels::Records records) const;

  /// The same for one row, but a key whose weight is 0 counts for nothing even if its value is not finite.
  void combine_weighted_only(const float* weights, kernels::KeyRange keys, kernels::Records record) const;

 private:
  /// A block whose b is ready for its scheme.
  struct Operand {
    Operand(const kernels::Scheme& chosen, Index depth, Index columns, const Machine& machine, Arena& arena);
    void unpack(Index depth, Index columns);

    const kernels::Scheme& scheme;
    std::byte* room;
    kernels::Block block{};
  };

  Matrix rows_of(const Matrix& all, Index block, Index keys, Index size) const;

  const HeadKeys& source_;
  Index head_size_;
  Index value_size_;
  Index rows_;
  Isa isa_;
  Operand keys_;
  Operand values_;
  std::byte* gathered_;
};

}  // namespace oarlock
