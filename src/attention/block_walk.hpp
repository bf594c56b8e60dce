#pragma once

#include <optional>

#include "attention/attend.hpp"
#include "attention/pages.hpp"
#include "core/machine.hpp"

namespace oarlock {

/// How many heads a few rows had best walk block by block.
Index heads_read_together(const Attention& attention, const Sequence& sequence, const Machine& machine);

/// What a band sees of one block: its first `keys`.
struct BlockPlace {
  Index block = -1;
  Index keys = 0;
  /// Their rows in k and v: those from `first_row`, unless they are listed.
  Index first_row = 0;
  const std::int32_t* listed = nullptr;
};

/// Where a sequence's keys, or its values, lie.
struct KeySource {
  const Heads& matrices;
  /// In place of the matrices, if there is a cache.
  const PagePart& part;
  Index size;

  bool is_q8_0() const { return matrices.first.dtype == DType::u8; }
  Index row_bytes() const;
  /// Whether a token's heads lie end to end, as in most engines' caches.
  bool has_heads_side_by_side() const;
};

/// Finds a band's blocks, and what to prefetch while it works on one. It walks its heads in order, and then
/// goes to the next block.
class BlockWalk {
 public:
  /// To fetch during the work on keys, and during that on values.
  struct Fetches {
    kernels::Region with_keys;
    kernels::Region with_values;
  };

  BlockWalk(const Attention& attention, const Band& band);
  BlockWalk(const BlockWalk&) = delete;
  BlockWalk& operator=(const BlockWalk&) = delete;

  const BlockPlace& move_to(Index block);
  std::byte* page_of(const BlockPlace& place, Index head) const {
    return page_.head(*sequence_.cache, place.block, head);
  }
  Fetches fetches_at(Index head, bool stages_values) const;

  const KeySource keys;
  const KeySource values;

 private:
  BlockPlace locate(Index block) const;
  kernels::Region region_of(const KeySource& source, const BlockPlace& place, Index head,
                            Index heads = 1) const;

  const Sequence& sequence_;
  const Band& band_;
  const std::int32_t* key_rows_;
  Index seen_end_;
  PageLayout page_;
  BlockPlace now_;
  BlockPlace later_;
};

/// One of some equal parts.
kernels::Region part_of(kernels::Region region, Index parts, Index part);

}  // namespace oarlock
