#pragma once

#include "attention/attend.hpp"
#include "core/checks.hpp"
#include "oarlock/attention.hpp"

// What the calls of attention and of its cache refuse, and how their views become matrices.

namespace oarlock {

struct KeySizes {
  Index heads;
  Index head_size;
  Index value_size;

  friend bool operator==(const KeySizes&, const KeySizes&) = default;
};

/// Checks an operand of attention [..., heads, tokens, size], which may lack the axis of heads.
void check_tokens(const Checks& check, const char* name, const ConstView& view);

/// Checks one that has this shape [heads, tokens, size], but for leading axes of length 1.
void check_cache_rows(const Checks& check, const char* name, const ConstView& view, const Dims& shape);

KeySizes checked_keys(const Checks& check, const ConstView& k, const ConstView& v, const View& out,
                      bool reads_q8_0);

/// There is at least one.
KeySizes checked_caches(const Checks& check, std::span<const KeyValueCache* const> caches);

/// Checks all that does not depend on where the keys are. The arena keeps what the result points to.
Attention checked_attention(const Checks& check, const ConstView& q, const KeySizes& keys, const View& out,
                            const AttentionOptions& options, Arena& arena);

/// The mask with out's leading axes, or no view.
ConstView checked_mask(const Checks& check, const ConstView& mask, Index keys, const View& out);

/// Takes `key_rows` and `key_ranges` for k and v of so many rows, and returns the number of keys.
Index choose_keys(const Checks& check, Attention& attention, Index rows, const View& out,
                  const AttentionOptions& options);
void refuse_chosen_keys(const Checks& check, const AttentionOptions& options);

/// Gives a sequence its cache, which must still hold all that its queries see.
Sequence on_cache(const Checks& check, const Attention& attention, Sequence sequence,
                  const KeyValueCache& cache);

ConstView broadcast(const Checks& check, const char* name, const ConstView& view, const Dims& shape);

inline Dims with_last(Dims shape, Index length) {
  shape[shape.size() - 1] = length;
  return shape;
}

inline Index heads_in(const ConstView& view) { return view.rank() > 2 ? view.shape(-3) : 1; }

/// The last three axes of a view.
inline Heads heads_of(const ConstView& view) {
  if (view.size() == 0) return {{nullptr, view.dtype(), 0, 0}, 0};
  return {Matrix::of(view), heads_in(view) > 1 ? view.stride(-3) : 0};
}

/// The heads of a view [rows, heads, size], from one of its rows.
inline Heads ragged_heads(const ConstView& view, Index row) {
  if (!view) return {};
  const Heads heads = heads_of(view.swap_axes(0, 1));
  return {heads.first.from(row, 0), heads.stride};
}

}  // namespace oarlock
