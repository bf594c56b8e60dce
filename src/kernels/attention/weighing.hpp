#pragma once

#include <cstdint>

#include "kernels/attention/blocks.hpp"
#include "kernels/dispatch.hpp"

// What attention does between and after its two products.

namespace oarlock::kernels {

/// What some queries have gathered from some blocks. Each has a weighted sum of values in whole lines,
/// followed by 16 sums of its weights. Both are relative to its largest score.
struct Totals {
  float* data;
  float* largest;
  Index value_floats;

  Index stride() const { return value_floats + floats_per_line; }
  float* values(Index row) const { return data + row * stride(); }
  float* weight_sums(Index row) const { return values(row) + value_floats; }
  Totals from(Index row) const { return {values(row), largest + row, value_floats}; }
};

/// The most rows that the kernels take at once.
inline constexpr Index most_weighed_rows = 24;

/// Some queries' meeting with one block.
struct Meeting {
  /// [rows, keys_per_block]
  float* scores;
  Index rows;
  /// Whole lines, which cover the keys that each row has `seen`.
  Range keys;
  const Range* seen;
  Totals totals;
  /// In int16, one for each key.
  const float* value_scales;
};

/// A number for each row of a meeting.
using ForEachRow = float[whole_lines(most_weighed_rows)];

struct alignas(cache_line) Factors {
  /// What the totals and the block's weighted values must be multiplied by before they are added.
  ForEachRow old_factors;
  ForEachRow new_factors;
  /// In int16: what one unit of a weight stands for.
  ForEachRow weight_scales;
};

struct AttentionKernels {
  /// score = cap·tanh(score / cap)
  void (*cap)(float* scores, Index count, float cap);
  /// score −= slope·|position − key|, with both counted from the block's start.
  void (*tilt)(float* scores, Range keys, float slope, Index position);
  /// Hide the scores whose flag is 0 or whose addend is -∞, by making them -∞.
  void (*hide_unflagged)(float* scores, const std::uint8_t* flags, Index count);
  void (*add_mask)(float* scores, const float* addends, Index count, float factor);
  /// Turns scores into weights, with 0 for what a row has not seen. Folds their sums into the totals, and
  /// leaves the factors with which the weighted values must follow.
  void (*weigh)(const Meeting&, Factors&);
  /// The same, but a row becomes int16 weights from its start, each times its value's scale.
  void (*weigh_in_int16)(const Meeting&, Factors&);
  /// Folds the totals of later blocks into those of earlier ones.
  void (*fold)(Totals later, Index rows, Totals totals);
  /// Divides each row's values by its weight, into its result. Returns whether they are all finite.
  bool (*finish)(Totals totals, Index rows, Index count, float* const* results);
};

OARLOCK_DECLARE_KERNELS(AttentionKernels, attention_kernels)

}  // namespace oarlock::kernels
