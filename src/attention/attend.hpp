#pragma once

#include <algorithm>
#include <span>

#include "core/context_state.hpp"
#include "kernels/attention/blocks.hpp"
#include "oarlock/cache.hpp"
#include "weights/matrix.hpp"

// Attention once it has been validated.

namespace oarlock {

inline constexpr Index no_window = Index{1} << 61;

/// A matrix for each head. One of u8 has rows of Q8_0 blocks.
struct Heads {
  Matrix first;
  Index stride;

  Matrix at(Index head) const { return first.moved(head * stride); }
};

struct Sequence {
  Index queries;
  Index keys = 0;
  Heads q;
  Heads out;
  /// Its data is null if there is none.
  Heads mask;
  Heads k = {};
  Heads v = {};
  /// In place of k and v, with its own window.
  const KeyValueCache* cache = nullptr;
  Index window = no_window;

  Index position_of(Index token) const { return token + keys - queries; }
};

/// What the sequences of one call share.
struct Attention {
  Index key_heads;
  /// The query heads for each key head.
  Index group;
  Index head_size;
  Index value_size;
  float scale;
  /// 0 for none.
  float softcap;
  bool causal;
  Index window;
  bool is_int16;
  /// As in `AttentionOptions`, or null.
  const float* sinks;
  const float* slopes;
  const float* mask_scales;
  const std::int32_t* key_rows = nullptr;
  const std::int32_t* key_ranges = nullptr;
};

/// The keys of its sequence that a query sees.
inline kernels::Range seen_by(const Attention& attention, const Sequence& sequence, Index token) {
  if (attention.key_ranges != nullptr)
    return {attention.key_ranges[2 * token], attention.key_ranges[2 * token + 1]};
  const Index position = sequence.position_of(token), window = std::min(attention.window, sequence.window);
  return {std::max<Index>(position + 1 - window, 0),
          std::min(position + (attention.causal ? 1 : window), sequence.keys)};
}

/// A task: the same rows of some neighbouring key heads. A key head's rows are its queries, token by token,
/// and within a token head by head.
struct Band {
  const Sequence* sequence;
  Index first_head;
  Index heads;
  Index first_row;
  Index rows;
};

/// The keys that any query of a band sees.
inline kernels::Range seen_by(const Attention& attention, const Band& band) {
  const auto by_row = [&](Index row) { return seen_by(attention, *band.sequence, row / attention.group); };
  return {by_row(band.first_row).begin, by_row(band.first_row + band.rows - 1).end};
}

void attend(const Attention& attention, std::span<const Sequence> sequences, const ContextState& context);

/// The same on `count` sequences, each `make(index)`.
template <class Make>
void attend_to_each(const Attention& attention, Index count, const ContextState& context, const Make& make) {
  const Scratch memory(count * Index{sizeof(Sequence)});
  for (Index index = 0; index < count; ++index) memory.data<Sequence>()[index] = make(index);
  attend(attention, {memory.data<Sequence>(), static_cast<std::size_t>(count)}, context);
}

}  // namespace oarlock
