#include "attention/query_band.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "threads/interruption.hpp"

namespace oarlock {
namespace {

using kernels::keys_per_block;
using kernels::most_weighed_rows;
using kernels::Range;
using kernels::Totals;

}  // namespace

QueryBand::QueryBand(const Attention& attention, const Band& band, const Machine& machine,
                     bool skips_unweighted)
    : attention_(attention),
      sequence_(*band.sequence),
      band_(band),
      machine_(machine),
      skips_unweighted_(skips_unweighted),
      kernels_(kernels::attention_kernels(machine.isa)),
      scores_(arena_.take<float>(most_weighed_rows * keys_per_block)),
      queries_(arena_.take<Query>(all_rows())),
      staged_(padded_matrix(arena_, DType::f32, all_rows(), attention.head_size)),
      query_scales_(arena_.take<float>(all_rows())),
      totals_(take_totals(attention, all_rows(), arena_)),
      block_(attention, band_, machine, /*is_editable=*/skips_unweighted, arena_) {
  Query* query = queries_;
  for (Index head = band.first_head; head < band.first_head + band.heads; ++head) {
    Index token = band.first_row / attention.group, member = band.first_row % attention.group;
    for (Index row = 0; row < band.rows; ++row) {
      *query++ = {.head = head * attention.group + member,
                  .token = token,
                  .seen = seen_by(attention, sequence_, token)};
      if (++member < attention.group) continue;
      member = 0;
      ++token;
    }
  }
}

void QueryBand::stage_queries() {
  const Index group = attention_.group;
  for (Index first = 0; first < all_rows(); first += band_.rows) {
    for (Index row = 0; row < std::min(group, band_.rows); ++row) {
      const Query& query = queries_[first + row];
      const Matrix every_token =
          Matrix::by_rows(staged_.from(first + row, 0).data, DType::f32, group * staged_.row_bytes());
      copy_matrix(machine_.isa, sequence_.q.at(query.head).from(query.token, 0), every_token,
                  ceil_div(band_.rows - row, group), attention_.head_size);
    }
  }
  std::fill_n(query_scales_, all_rows(), 1.0F);
  for (Index row = 0; attention_.is_int16 && row < all_rows(); row += keys_per_block)
    block_.round_as_keys(staged_.from(row, 0), std::min(all_rows() - row, keys_per_block),
                         query_scales_ + row);
  for (Index row = 0; row < all_rows(); ++row) query_scales_[row] *= attention_.scale;
}

void QueryBand::clear(Totals totals) const {
  std::fill(totals.values(0), totals.values(all_rows()), 0.0F);
  std::fill_n(totals.largest, all_rows(), -std::numeric_limits<float>::infinity());
}

/// A sink is a block before the first, with one weight of 1 and no value.
void QueryBand::begin_totals() const {
  clear(totals_);
  for (Index row = 0; attention_.sinks != nullptr && row < all_rows(); ++row) {
    totals_.largest[row] = attention_.sinks[queries_[row].head];
    *totals_.weight_sums(row) = 1;
  }
}

void QueryBand::attend() {
  stage_queries();
  begin_totals();
  const Range blocks = blocks_of(attention_, band_);
  for (Index block = blocks.begin; block < blocks.end; ++block) meet_block(block, totals_);
  finish();
}

void QueryBand::record(Range blocks, Totals records) {
  stage_queries();
  for (Index block = blocks.begin; block < blocks.end; ++block, records = records.from(all_rows())) {
    clear(records);
    meet_block(block, records);
  }
}

void QueryBand::fold_and_finish(Totals records) {
  begin_totals();
  for (Index block = 0; block < blocks_of(attention_, band_).size(); ++block)
    kernels_.fold(records.from(block * all_rows()), all_rows(), totals_);
  finish();
}

void QueryBand::meet_block(Index block, Totals totals) {
  stop_if_interrupted(static_cast<double>(all_rows() * keys_per_block * attention_.head_size));
  for (Index head = 0; head < band_.heads; ++head) {
    block_.open(block, band_.first_head + head);
    for (Index row = 0; row < band_.rows; row += most_weighed_rows) {
      const Index first = head * band_.rows + row;
      meet(block, first, std::min(most_weighed_rows, band_.rows - row), totals.from(first));
    }
  }
}

/// Folds the open block into the totals of some rows.
void QueryBand::meet(Index block, Index first, Index rows, Totals totals) {
  const auto inside = [&](Index key) {
    return std::clamp<Index>(key - block * keys_per_block, 0, keys_per_block);
  };
  const Query* queries = queries_ + first;
  const Range keys{.begin = inside(queries[0].seen.begin), .end = inside(queries[rows - 1].seen.end)};
  if (keys.size() <= 0) return;
  std::array<Range, most_weighed_rows> seen;
  if (inside(queries[rows - 1].seen.begin) == keys.begin && inside(queries[0].seen.end) == keys.end) {
    std::fill_n(seen.begin(), rows, keys);
  } else {
    for (Index row = 0; row < rows; ++row)
      seen[row] = {.begin = inside(queries[row].seen.begin), .end = inside(queries[row].seen.end)};
  }
  block_.keys.multiply({.rows = rows,
                        .seen = seen.data(),
                        .size = attention_.head_size,
                        .left = staged_.from(first, 0).data,
                        .left_stride = staged_.row_bytes(),
                        .right = block_.keys.operand,
                        .row_scales = query_scales_ + first,
                        .out = scores_,
                        .out_stride = keys_per_block,
                        .ahead = std::exchange(block_.keys.ahead, {})});
  if (attention_.softcap != 0 || attention_.slopes != nullptr || sequence_.mask.first.data != nullptr) {
    for (Index row = 0; row < rows; ++row)
      adjust(queries[row], block, seen[row], scores_ + row * keys_per_block);
  }
  const kernels::Meeting meeting{.scores = scores_,
                                 .rows = rows,
                                 .keys = in_whole_lines(keys),
                                 .seen = seen.data(),
                                 .totals = totals,
                                 .value_scales = block_.values.operand.scales};
  kernels::Factors factors;
  (attention_.is_int16 ? kernels_.weigh_in_int16 : kernels_.weigh)(meeting, factors);
  if (skips_unweighted_) block_.erase_unweighted(scores_, keys);
  block_.values.multiply({.rows = rows,
                          .seen = seen.data(),
                          .size = totals.value_floats,
                          .left = scores_,
                          .left_stride = keys_per_block * sizeof(float),
                          .right = block_.values.operand,
                          .row_scales = factors.weight_scales,
                          .old_factors = factors.old_factors,
                          .new_factors = factors.new_factors,
                          .out = totals.data,
                          .out_stride = totals.stride(),
                          .ahead = std::exchange(block_.values.ahead, {})});
}

/// Applies the cap, the slope and the mask to one row of a block's scores.
void QueryBand::adjust(const Query& query, Index block, Range seen, float* scores) const {
  if (seen.size() <= 0) return;
  const Range lines = in_whole_lines(seen);
  const Index first_key = block * keys_per_block;
  if (attention_.softcap != 0) kernels_.cap(scores + lines.begin, lines.size(), attention_.softcap);
  if (attention_.slopes != nullptr)
    kernels_.tilt(scores, lines, attention_.slopes[query.head],
                  sequence_.position_of(query.token) - first_key);
  if (sequence_.mask.first.data != nullptr)
    apply_mask(query, first_key + seen.begin, seen.size(), scores + seen.begin);
}

void QueryBand::apply_mask(const Query& query, Index first_key, Index count, float* scores) const {
  Matrix mask = sequence_.mask.at(query.head).from(query.token, first_key);
  std::array<float, keys_per_block> room;
  if (mask.column_stride != 1 || is_half(mask.dtype)) {
    const Matrix contiguous = Matrix::by_rows(room.data(), is_half(mask.dtype) ? DType::f32 : mask.dtype, 0);
    copy_matrix(machine_.isa, std::exchange(mask, contiguous), contiguous, 1, count);
  }
  if (mask.dtype == DType::boolean)
    return kernels_.hide_unflagged(scores, static_cast<const std::uint8_t*>(mask.data), count);
  kernels_.add_mask(scores, static_cast<const float*>(mask.data), count,
                    attention_.mask_scales != nullptr ? attention_.mask_scales[query.head] : 1);
}

void QueryBand::finish() const {
  const Index size = attention_.value_size;
  const Heads& out = sequence_.out;
  const bool writes_out = out.first.dtype == DType::f32 && out.first.column_stride == 1;
  for (Index first = 0; first < all_rows(); first += most_weighed_rows) {
    const Index rows = std::min(most_weighed_rows, all_rows() - first);
    std::array<float*, most_weighed_rows> results;
    for (Index row = 0; row < rows; ++row) {
      const Query& query = queries_[first + row];
      results[row] = writes_out ? static_cast<float*>(out.first.data) + query.head * out.stride +
                                      query.token * out.first.row_stride
                                : totals_.values(first + row);
    }
    const bool are_finite = kernels_.finish(totals_.from(first), rows, size, results.data());
    for (Index row = 0; (!are_finite || !writes_out) && row < rows; ++row) {
      const Query& query = queries_[first + row];
      if (!are_finite && redo_if_spoiled(first + row, {results[row], static_cast<std::size_t>(size)}))
        continue;
      if (!writes_out)
        copy_matrix(machine_.isa, Matrix::by_rows(results[row], DType::f32, 0),
                    out.at(query.head).from(query.token, 0), 1, size);
    }
  }
}

/// In f32, a hidden value that is not finite, times its weight of 0, may be to blame for a NaN.
bool QueryBand::redo_if_spoiled(Index row, std::span<float> result) const {
  const auto is_nan = [](float value) { return std::isnan(value); };
  if (skips_unweighted_ || attention_.is_int16 || std::ranges::none_of(result, is_nan)) {
    std::ranges::replace_if(result, is_nan, std::numeric_limits<float>::quiet_NaN());
    return false;
  }
  const Band alone{.sequence = &sequence_,
                   .first_head = band_.first_head + row / band_.rows,
                   .heads = 1,
                   .first_row = band_.first_row + row % band_.rows,
                   .rows = 1};
  QueryBand(attention_, alone, machine_, /*skips_unweighted=*/true).attend();
  return true;
}

}  // namespace oarlock
