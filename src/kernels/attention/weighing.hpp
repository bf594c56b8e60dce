#pragma once

#include <cstdint>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"

// What attention does between and after its two products. Keys come in blocks, by their position. For one
// query a block gives a `record`: its weighted sum of values, in whole lines; 16 sums of its weights; and a
// line that begins with its largest score. Records are folded in order.

namespace oarlock::kernels {

/// It decides the bits of every result, and never changes.
inline constexpr Index keys_per_block = 128;
inline constexpr Index floats_per_line = 16;

/// Positions [begin, end) in a block.
struct KeyRange {
  Index begin;
  Index end;
};

/// A record for each of some queries, end to end.
struct Records {
  float* data;
  Index value_floats;  // A multiple of 16.

  Index stride() const { return value_floats + 2 * floats_per_line; }
  float* values(Index row) const { return data + row * stride(); }
  float* weight_sums(Index row) const { return values(row) + value_floats; }
  float& largest(Index row) const { return weight_sums(row)[floats_per_line]; }
  Records from(Index row) const { return {values(row), value_floats}; }
};

/// The most rows that the kernels take at once. It is whole tiles of 6 rows and of 8.
inline constexpr Index most_weighed_rows = 24;

struct AttentionKernels {
  /// Hide the scores whose flag is 0 or whose addend is -∞, by making them -∞.
  void (*hide_unflagged)(float* scores, const std::uint8_t* flags, Index count);
  void (*add_mask)(float* scores, const float* addends, Index count);
  /// Turns rows of a block's scores into weights over `lines`, which is whole lines, with 0 outside the range
  /// that each row has `seen`. Writes the records' sums of weights and largest scores.
  void (*weigh)(float* scores, Index rows, KeyRange lines, const KeyRange* seen, Records block);
  /// Folds one block's records into those of the blocks before it.
  void (*fold)(Records block, Index rows, Records totals);
  /// Divides a record's values by its weight, into `out`. Returns whether they are all finite.
  bool (*finish)(Records record, Index count, float* out);
};

OARLOCK_DECLARE_KERNELS(AttentionKernels, attention_kernels)

}  // namespace oarlock::kernels
