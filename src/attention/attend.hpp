#pragma once

#include <span>

#include "attention/key_blocks.hpp"
#include "core/context_state.hpp"

// Attention once it has been validated.

namespace oarlock {

/// A matrix for each head.
struct Heads {
  Matrix first;
  Index stride;

  Matrix at(Index head) const { return first.moved(head * stride); }
};

struct Sequence {
  Index queries;
  Index keys;
  Heads q;
  Heads out;
  /// Its data is null if there is none.
  Heads mask;
  /// If null, k and v hold the keys.
  const KeyValueCache* cache;
  Heads k;
  Heads v;
};

/// What the sequences of one call share.
struct Attention {
  Index key_heads;
  /// The query heads for each key head.
  Index group;
  Index head_size;
  Index value_size;
  float scale;
  /// How many keys before its own position a query sees, and how many after.
  Index reach_back;
  Index reach_ahead;
  /// As in `AttentionOptions`, or null.
  const std::int32_t* key_rows = nullptr;
  const std::int32_t* key_ranges = nullptr;
};

void attend(const Attention& attention, std::span<const Sequence> sequences, const ContextState& context);

}  // namespace oarlock
