#pragma once

#include <algorithm>

#include "attention/attend.hpp"
#include "core/memory.hpp"

namespace oarlock {

/// Some of the queries that share one key head. They are numbered token by token, and within a token head by
/// head.
struct Band {
  const Sequence* sequence;
  Index key_head;
  Index first;
  Index rows;
};

/// The keys of its sequence that a query sees.
inline kernels::KeyRange seen_by(const Attention& attention, const Sequence& sequence, Index token) {
  if (attention.key_ranges != nullptr)
    return {attention.key_ranges[2 * token], attention.key_ranges[2 * token + 1]};
  const Index position = token + sequence.keys - sequence.queries;
  return {std::max<Index>(position - attention.reach_back, 0),
          std::min(position + attention.reach_ahead + 1, sequence.keys)};
}

/// The blocks that any query of a band sees.
inline kernels::KeyRange blocks_of(const Attention& attention, const Band& band) {
  const Index begin = seen_by(attention, *band.sequence, band.first / attention.group).begin;
  const Index end = seen_by(attention, *band.sequence, (band.first + band.rows - 1) / attention.group).end;
  if (end <= begin) return {0, 0};
  return {begin / kernels::keys_per_block, ceil_div(end, kernels::keys_per_block)};
}

inline kernels::Records records_for(const Attention& attention, float* memory) {
  return {.data = memory, .value_floats = round_up(attention.value_size, kernels::floats_per_line)};
}

/// One thread's work on a band: each block of keys is opened once, and all the queries meet it, a tile at a
/// time.
class QueryBand {
 public:
  /// With `skips_unweighted` it is slow, but nothing that is hidden can spoil a result.
  QueryBand(const Attention& attention, const Band& band, const Machine& machine,
            bool skips_unweighted = false);

  /// Computes and writes the band's results.
  void attend();

  /// For a band of one tile: writes the records of some blocks, and the results from those of all its blocks.
  void record(kernels::KeyRange blocks, kernels::Records records);
  void fold_and_finish(kernels::Records records);

 private:
  struct Query {
    Index head;
    Index token;
    kernels::KeyRange seen;
  };

  kernels::Records take_records(Index rows);
  void stage_queries();
  void open(Index block);
  bool meet(Index block, Index first, Index rows, kernels::Records records);
  void apply_mask(const Query& query, Index block, kernels::KeyRange keys, float* scores) const;
  void clear(kernels::Records records, Index rows) const;
  void finish() const;

  const Attention& attention_;
  const Sequence& sequence_;
  Band band_;
  const Machine& machine_;
  bool skips_unweighted_;
  const kernels::AttentionKernels& kernels_;
  HeadKeys source_;
  Arena arena_;
  float* scores_;
  kernels::Records tile_;
  kernels::Records totals_;
  Matrix staged_;
  KeyBlock keys_;
  Query* queries_;
};

}  // namespace oarlock
