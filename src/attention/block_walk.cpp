#include "attention/block_walk.hpp"

#include "kernels/attention/staging.hpp"
#include "product/operands.hpp"

namespace oarlock {
namespace {

using kernels::keys_per_block;
using kernels::Region;

bool are_in_order(const std::int32_t* rows, Index count) {
  std::int32_t differences = 0;
  for (Index key = 1; key < count; ++key) differences |= (rows[key] - rows[key - 1]) ^ 1;
  return differences == 0;
}

}  // namespace

Index KeySource::row_bytes() const {
  return is_q8_0() ? size / kernels::int8_group * kernels::q8_0_block_bytes
                   : size * bytes_of(matrices.first.dtype);
}

bool KeySource::has_heads_side_by_side() const {
  return matrices.first.column_stride == 1 && matrices.stride * bytes_of(matrices.first.dtype) == row_bytes();
}

Index heads_read_together(const Attention& attention, const Sequence& sequence, const Machine& machine) {
  if (sequence.cache != nullptr) return attention.key_heads;
  const PagePart none{};
  const KeySource keys{sequence.k, none, attention.head_size}, values{sequence.v, none, attention.value_size};
  if (!keys.has_heads_side_by_side()) return 1;
  // This block and the next must stay in the L2 cache.
  return std::max<Index>(
      machine.l2_cache_bytes / 2 / keys_per_block / (keys.row_bytes() + values.row_bytes()), 1);
}

Region part_of(Region region, Index parts, Index part) {
  if (region.runs == 0) return region;
  const bool is_one_run = region.runs == 1;
  Index& count = is_one_run ? region.run_bytes : region.runs;
  const Index each = is_one_run ? round_up(ceil_div(count, parts), cache_line) : ceil_div(count, parts);
  if (part * each >= count) return {};
  region.start = advance(region.start, part * each * (is_one_run ? 1 : region.run_stride));
  count = std::min(each, count - part * each);
  return region;
}

BlockWalk::BlockWalk(const Attention& attention, const Band& band)
    : keys{.matrices = band.sequence->k, .part = page_.keys, .size = attention.head_size},
      values{.matrices = band.sequence->v, .part = page_.values, .size = attention.value_size},
      sequence_(*band.sequence),
      band_(band),
      key_rows_(attention.key_rows),
      seen_end_(seen_by(attention, band).end),
      page_(sequence_.cache != nullptr ? PageLayout(*sequence_.cache) : PageLayout()) {}

BlockPlace BlockWalk::locate(Index block) const {
  const Index first = block * keys_per_block, count = std::clamp<Index>(seen_end_ - first, 0, keys_per_block);
  if (key_rows_ == nullptr || count == 0) return {.block = block, .keys = count, .first_row = first};
  if (are_in_order(key_rows_ + first, count))
    return {.block = block, .keys = count, .first_row = key_rows_[first]};
  return {.block = block, .keys = count, .listed = key_rows_ + first};
}

const BlockPlace& BlockWalk::move_to(Index block) {
  if (block == now_.block) return now_;
  now_ = block == later_.block ? later_ : locate(block);
  later_ = locate(block + 1);
  return now_;
}

/// For several heads only if they lie side by side. Empty if it is irregular, or little of a page.
Region BlockWalk::region_of(const KeySource& source, const BlockPlace& place, Index head, Index heads) const {
  if (place.keys == 0 || place.listed != nullptr) return {};
  if (sequence_.cache != nullptr)
    return 2 * place.keys > keys_per_block ? source.part.region(page_of(place, head)) : Region{};
  const Matrix rows = source.matrices.at(head).from(place.first_row, 0);
  if (rows.column_stride == 1)
    return runs_of(rows.data, heads * source.row_bytes(), rows.row_bytes(), place.keys);
  if (rows.row_stride != 1) return {};
  return runs_of(rows.data, place.keys * bytes_of(rows.dtype), rows.column_bytes(), source.size);
}

BlockWalk::Fetches BlockWalk::fetches_at(Index head, bool stages_values) const {
  const Index own = head - band_.first_head;
  const auto of_next_head = [&](const KeySource& source) {
    return own + 1 < band_.heads ? region_of(source, now_, head + 1)
                                 : region_of(source, later_, band_.first_head);
  };
  if (sequence_.cache != nullptr || band_.heads == 1) {
    if (stages_values) return {of_next_head(keys), of_next_head(values)};
    return {region_of(values, now_, head), of_next_head(keys)};
  }
  // Each head fetches some whole rows of the next block.
  const auto share_of = [&](const KeySource& source) {
    if (!source.has_heads_side_by_side()) return of_next_head(source);
    return part_of(region_of(source, later_, band_.first_head, band_.heads), band_.heads, own);
  };
  return {share_of(keys), share_of(values)};
}

}  // namespace oarlock
