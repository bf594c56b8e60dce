#pragma once

#include <cstring>
#include <span>

#include "core/arithmetic.hpp"
#include "oarlock/packed.hpp"

// Choosing the values that a group of weights may take. Four outputs are worked on at once.

namespace oarlock::rounding {

using Four = float __attribute__((vector_size(16)));

inline Four load(const float* values) {
  Four four;
  std::memcpy(&four, values, sizeof four);
  return four;
}
inline void store(Four four, float* values) { std::memcpy(values, &four, sizeof four); }

/// The integers of a storage.
struct Levels {
  explicit Levels(Storage storage);

  Four nearest(Four values) const {
    constexpr float drops_fractions = 0x1.8p23F;
    if (!table.empty()) return nearest_in_table(values);
    values = values > lowest ? values : lowest;
    return ((values < highest ? values : highest) + drops_fractions) - drops_fractions;
  }

  Four nearest_in_table(Four values) const;

  float lowest;
  float highest;
  /// If they are not evenly spaced.
  std::span<const std::int8_t> table;
};

/// An integer q stands for (q - zero_point)·scale.
struct Grid {
  Four scale;
  Four zero_point;
};

/// A group's weights: `count` inputs, `stride` floats apart.
struct Group {
  const float* values;
  Index stride;
  Index count;
};

/// The grid that spans the group.
Grid spanning_grid(const Group& group, const PackedLayout& layout);

/// Of that and some finer and coarser ones, the one with the least squared error, in which each input counts
/// by its `importance`.
Grid best_grid(const Group& group, const float* importance, const PackedLayout& layout);

}  // namespace oarlock::rounding
