#include "attention/query_band.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "threads/interruption.hpp"

namespace oarlock {
namespace {

using kernels::floats_per_line;
using kernels::KeyRange;
using kernels::keys_per_block;
using kernels::most_weighed_rows;
using kernels::Records;

}  // namespace

QueryBand::QueryBand(const Attention& attention, const Band& band, const Machine& machine,
                     bool skips_unweighted)
    : attention_(attention),
      sequence_(*band.sequence),
      band_(band),
      machine_(machine),
      skips_unweighted_(skips_unweighted),
      kernels_(kernels::attention_kernels(machine.isa)),
      source_{.cache = sequence_.cache,
              .head = band.key_head,
              .keys = sequence_.k.at(band.key_head),
              .values = sequence_.v.at(band.key_head),
              .rows = attention.key_rows},
      scores_(arena_.take<float>(most_weighed_rows * keys_per_block)),
      tile_(take_records(most_weighed_rows)),
      totals_(take_records(band.rows)),
      staged_(padded_matrix(arena_, DType::f32, band.rows, attention.head_size)),
      keys_(source_, attention.head_size, attention.value_size, skips_unweighted ? many_rows : band.rows,
            machine, arena_),
      queries_(arena_.take<Query>(band.rows)) {
  Index token = band.first / attention.group;
  Index member = band.first % attention.group;
  for (Index row = 0; row < band.rows; ++row) {
    queries_[row] = {.head = band.key_head * attention.group + member,
                     .token = token,
                     .seen = seen_by(attention, sequence_, token)};
    if (++member < attention.group) continue;
    member = 0;
    ++token;
  }
}

Records QueryBand::take_records(Index rows) {
  return records_for(attention_, arena_.take<float>(rows * records_for(attention_, nullptr).stride()));
}

void QueryBand::stage_queries() {
  const Index group = attention_.group;
  for (Index row = 0; row < std::min(group, band_.rows); ++row) {
    const Matrix every_token =
        Matrix::by_rows(staged_.from(row, 0).data, DType::f32, group * staged_.row_bytes());
    copy_matrix(machine_.isa, sequence_.q.at(queries_[row].head).from(queries_[row].token, 0), every_token,
                ceil_div(band_.rows - row, group), attention_.head_size);
  }
  // Halves are multiplied in pairs of steps.
  for (Index row = 0; attention_.head_size % 2 != 0 && row < band_.rows; ++row)
    *static_cast<float*>(staged_.from(row, attention_.head_size).data) = 0;
}

void QueryBand::clear(Records records, Index rows) const {
  std::fill(records.values(0), records.values(rows), 0.0F);
  for (Index row = 0; row < rows; ++row) records.largest(row) = -std::numeric_limits<float>::infinity();
}

void QueryBand::open(Index block) {
  stop_if_interrupted(static_cast<double>(band_.rows * keys_per_block * attention_.head_size));
  const Index keys_left = queries_[band_.rows - 1].seen.end - block * keys_per_block;
  keys_.open(block, std::min(keys_left, keys_per_block), keys_left > keys_per_block);
}

void QueryBand::attend() {
  stage_queries();
  clear(totals_, band_.rows);
  if (attention_.value_size % floats_per_line != 0) clear(tile_, std::min(band_.rows, most_weighed_rows));
  const KeyRange blocks = blocks_of(attention_, band_);
  for (Index block = blocks.begin; block < blocks.end; ++block) {
    open(block);
    for (Index first = 0; first < band_.rows; first += most_weighed_rows) {
      const Index rows = std::min(most_weighed_rows, band_.rows - first);
      if (meet(block, first, rows, tile_)) kernels_.fold(tile_, rows, totals_.from(first));
    }
  }
  finish();
}

void QueryBand::record(KeyRange blocks, Records records) {
  stage_queries();
  for (Index block = blocks.begin; block < blocks.end; ++block, records = records.from(band_.rows)) {
    open(block);
    clear(records, band_.rows);
    meet(block, 0, band_.rows, records);
  }
}

void QueryBand::fold_and_finish(Records records) {
  clear(totals_, band_.rows);
  const KeyRange blocks = blocks_of(attention_, band_);
  for (Index block = blocks.begin; block < blocks.end; ++block, records = records.from(band_.rows))
    kernels_.fold(records, band_.rows, totals_);
  finish();
}

/// Writes the records of a tile of queries, unless none of them sees the block.
bool QueryBand::meet(Index block, Index first, Index rows, Records records) {
  std::array<KeyRange, most_weighed_rows> seen;
  const auto inside = [&](Index key) {
    return std::clamp<Index>(key - block * keys_per_block, 0, keys_per_block);
  };
  const KeyRange keys{.begin = inside(queries_[first].seen.begin),
                      .end = inside(queries_[first + rows - 1].seen.end)};
  if (keys.end <= keys.begin) return false;
  const KeyRange lines{.begin = keys.begin & -floats_per_line,
                       .end = (keys.end + floats_per_line - 1) & -floats_per_line};
  keys_.score(staged_.from(first, 0), rows, lines, attention_.scale, scores_);
  for (Index row = 0; row < rows; ++row) {
    const Query& query = queries_[first + row];
    seen[row] = {.begin = inside(query.seen.begin), .end = inside(query.seen.end)};
    if (sequence_.mask.first.data != nullptr)
      apply_mask(query, block, seen[row], scores_ + row * keys_per_block);
  }
  kernels_.weigh(scores_, rows, lines, seen.data(), records);
  if (skips_unweighted_) {
    keys_.combine_weighted_only(scores_, keys, records);
  } else {
    keys_.combine(scores_, rows, {.begin = lines.begin, .end = keys.end}, records);
  }
  return true;
}

void QueryBand::apply_mask(const Query& query, Index block, KeyRange keys, float* scores) const {
  const Index count = keys.end - keys.begin;
  if (count <= 0) return;
  Matrix mask = sequence_.mask.at(query.head).from(query.token, block * keys_per_block + keys.begin);
  std::array<float, keys_per_block> room;
  if (mask.column_stride != 1 || is_half(mask.dtype)) {
    const Matrix contiguous = Matrix::by_rows(room.data(), is_half(mask.dtype) ? DType::f32 : mask.dtype, 0);
    copy_matrix(machine_.isa, std::exchange(mask, contiguous), contiguous, 1, count);
  }
  if (mask.dtype == DType::f32)
    return kernels_.add_mask(scores + keys.begin, static_cast<const float*>(mask.data), count);
  kernels_.hide_unflagged(scores + keys.begin, static_cast<const std::uint8_t*>(mask.data), count);
}

void QueryBand::finish() const {
  const Index size = attention_.value_size;
  const bool writes_out = sequence_.out.first.dtype == DType::f32 && sequence_.out.first.column_stride == 1;
  for (Index row = 0; row < band_.rows; ++row) {
    const Matrix out = sequence_.out.at(queries_[row].head).from(queries_[row].token, 0);
    auto* result = writes_out ? static_cast<float*>(out.data) : totals_.values(row);
    if (!kernels_.finish(totals_.from(row), size, result)) {
      // A hidden value that is not finite, times its weight of 0, may be to blame.
      if (!skips_unweighted_) {
        const Band alone{
            .sequence = &sequence_, .key_head = band_.key_head, .first = band_.first + row, .rows = 1};
        QueryBand(attention_, alone, machine_, /*skips_unweighted=*/true).attend();
        continue;
      }
      std::replace_if(
          result, result + size, [](float value) { return std::isnan(value); },
          std::numeric_limits<float>::quiet_NaN());
    }
    if (!writes_out) copy_matrix(machine_.isa, Matrix::by_rows(result, DType::f32, 0), out, 1, size);
  }
}

}  // namespace oarlock
