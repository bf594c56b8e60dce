#pragma once

#include "attention/key_blocks.hpp"
#include "core/memory.hpp"
#include "kernels/attention/weighing.hpp"

namespace oarlock {

/// The blocks that any query of a band sees.
inline kernels::Range blocks_of(const Attention& attention, const Band& band) {
  const kernels::Range keys = seen_by(attention, band);
  if (keys.size() <= 0) return {0, 0};
  return {keys.begin / kernels::keys_per_block, ceil_div(keys.end, kernels::keys_per_block)};
}

inline kernels::Totals take_totals(const Attention& attention, Index rows, Arena& arena) {
  kernels::Totals totals{.data = nullptr,
                         .largest = arena.take<float>(rows),
                         .value_floats = kernels::whole_lines(attention.value_size)};
  totals.data = arena.take<float>(rows * totals.stride());
  return totals;
}

/// One thread's work on a band: each block of keys is opened once, and all the queries meet it, a few at a
/// time.
class QueryBand {
 public:
  /// With `skips_unweighted` it is slow and takes one row, but nothing that is hidden can spoil the result.
  QueryBand(const Attention& attention, const Band& band, const Machine& machine,
            bool skips_unweighted = false);

  /// Computes and writes the band's results.
  void attend();

  /// Writes totals for each of some blocks alone, and the results from those of all the band's blocks.
  void record(kernels::Range blocks, kernels::Totals records);
  void fold_and_finish(kernels::Totals records);

 private:
  struct Query {
    Index head;
    Index token;
    kernels::Range seen;
  };

  Index all_rows() const { return band_.heads * band_.rows; }
  void stage_queries();
  void clear(kernels::Totals totals) const;
  void begin_totals() const;
  void meet_block(Index block, kernels::Totals totals);
  void meet(Index block, Index first, Index rows, kernels::Totals totals);
  void adjust(const Query& query, Index block, kernels::Range seen, float* scores) const;
  void apply_mask(const Query& query, Index first_key, Index count, float* scores) const;
  void finish() const;
  bool redo_if_spoiled(Index row, std::span<float> result) const;

  const Attention& attention_;
  const Sequence& sequence_;
  Band band_;
  const Machine& machine_;
  bool skips_unweighted_;
  const kernels::AttentionKernels& kernels_;
  Arena arena_;
  float* scores_;
  /// These four have the rows of one key head after those of another.
  Query* queries_;
  Matrix staged_;
  float* query_scales_;
  kernels::Totals totals_;
  KeyBlock block_;
};

}  // namespace oarlock
