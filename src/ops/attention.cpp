#include "oarlock/attention.hpp"

#include <algorithm>

#include "attention/checks.hpp"
#include "core/sequences.hpp"
#include "core/shapes.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using Caches = std::span<const KeyValueCache* const>;

/// One sequence's heads, at a position among the leading axes.
Heads heads_at(const ConstView& view, Index position) {
  if (!view || view.size() == 0) return {};
  Heads heads = heads_of(view);
  for (int axis = view.rank() - 4; axis >= 0; position /= view.shape(axis--))
    heads.first = heads.first.moved(position % view.shape(axis) * view.stride(axis));
  return heads;
}

/// These two give a sequence that has yet to get its keys.
Sequence sequence_at(const ConstView& q, const View& out, const ConstView& mask, Index position) {
  return {.queries = q.shape(-2),
          .q = heads_at(q, position),
          .out = heads_at(out, position),
          .mask = heads_at(mask, position)};
}

Sequence ragged_sequence(const ConstView& q, const View& out, const ConstView& mask, const Sequences& all,
                         Index index) {
  const Index row = all.start(index);
  return {.queries = all.length(index),
          .q = ragged_heads(q, row),
          .out = ragged_heads(out, row),
          .mask = ragged_heads(mask, row)};
}

Index longest_of(Caches caches) { return std::ranges::max(caches, {}, &KeyValueCache::size)->size(); }

/// With one cache for each position among q's leading axes, or one for all.
void attend_to_caches(const Checks& check, const ConstView& q, Caches caches, const View& out,
                      const AttentionOptions& options, const ContextState& context) {
  refuse_chosen_keys(check, options);
  Arena arena;
  const Attention attention = checked_attention(check, q, checked_caches(check, caches), out, options, arena);
  const ConstView mask = checked_mask(check, options.mask, longest_of(caches), out);
  if (out.size() == 0) return;
  attend_to_each(attention, element_count(without_last(q.shape(), 3)), context, [&](Index index) {
    return on_cache(check, attention, sequence_at(q, out, mask, index),
                    *caches[caches.size() == 1 ? 0 : static_cast<std::size_t>(index)]);
  });
}

Attention checked_ragged(const Checks& check, const ConstView& q, const KeySizes& keys, const View& out,
                         const AttentionOptions& options, Arena& arena) {
  refuse_chosen_keys(check, options);
  check.shape("out", out, with_last(q.shape(), keys.value_size));
  return checked_attention(check, q.swap_axes(0, 1), keys, out.swap_axes(0, 1), options, arena);
}

}  // namespace

void attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
               const AttentionOptions& options, const Context& context) {
  constexpr Checks check("attention");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), q, k, v, out);
  Arena arena;
  Attention attention =
      checked_attention(check, q, checked_keys(check, k, v, out, options.reads_q8_0), out, options, arena);
  const Index count = choose_keys(check, attention, k.shape(-2), out, options);
  const ConstView mask = checked_mask(check, options.mask, count, out);
  Dims shape = q.shape();
  shape[shape.size() - 2] = k.shape(-2);
  if (shape.size() > 2) shape[shape.size() - 3] = attention.key_heads;
  const ConstView keys = broadcast(check, "k", k, with_last(shape, k.shape(-1)));
  const ConstView values = broadcast(check, "v", v, with_last(shape, v.shape(-1)));
  if (out.size() == 0) return;
  attend_to_each(attention, element_count(without_last(shape, 3)), state, [&](Index index) {
    Sequence sequence = sequence_at(q, out, mask, index);
    sequence.keys = count;
    sequence.k = heads_at(keys, index);
    sequence.v = heads_at(values, index);
    return sequence;
  });
}

void attention(const ConstView& q, const KeyValueCache& cache, const View& out,
               const AttentionOptions& options, const Context& context) {
  constexpr Checks check("attention");
  const Trace trace(state_of(context), check.operation(), q, out);
  attend_to_caches(check, q, std::array{&cache}, out, options, state_of(context));
}

void attention(const ConstView& q, Caches caches, const View& out, const AttentionOptions& options,
               const Context& context) {
  constexpr Checks check("attention");
  const Trace trace(state_of(context), check.operation(), q, out);
  check.rank("q", q, 4);
  if (q.shape(0) != std::ssize(caches))
    fail(ErrorCode::shape_mismatch, "attention: q has {} sequences but there are {} caches", q.shape(0),
         caches.size());
  if (!caches.empty()) attend_to_caches(check, q, caches, out, options, state_of(context));
}

void ragged_attention(const ConstView& q, Offsets query_offsets, const ConstView& k, const ConstView& v,
                      Offsets key_offsets, const View& out, const AttentionOptions& options,
                      const Context& context) {
  constexpr Checks check("ragged_attention");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), q, k, v, out);
  for (const auto& [name, view] : {std::pair{"q", q}, {"k", k}, {"v", v}}) check.rank(name, view, 3);
  check.shape("v", v, with_last(k.shape(), v.shape(-1)));
  const Sequences queries(check, "query_offsets", query_offsets, q);
  const Sequences keys(check, "key_offsets", key_offsets, k);
  check_count(check, "sequences of keys", keys.count(), queries);
  const KeySizes sizes = checked_keys(check, k.swap_axes(0, 1), v.swap_axes(0, 1), out, options.reads_q8_0);
  Arena arena;
  const Attention attention = checked_ragged(check, q, sizes, out, options, arena);
  Index longest = 0;
  for (Index s = 0; s < keys.count(); ++s) longest = std::max(longest, keys.length(s));
  const ConstView mask = checked_mask(check, options.mask, longest, out);
  if (out.size() == 0) return;
  attend_to_each(attention, queries.count(), state, [&](Index s) {
    Sequence sequence = ragged_sequence(q, out, mask, queries, s);
    sequence.keys = keys.length(s);
    sequence.k = ragged_heads(k, keys.start(s));
    sequence.v = ragged_heads(v, keys.start(s));
    return sequence;
  });
}

void ragged_attention(const ConstView& q, Offsets query_offsets, Caches caches, const View& out,
                      const AttentionOptions& options, const Context& context) {
  constexpr Checks check("ragged_attention");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), q, out);
  check.rank("q", q, 3);
  const Sequences queries(check, "query_offsets", query_offsets, q);
  check_count(check, "caches", std::ssize(caches), queries);
  if (caches.empty()) return;
  Arena arena;
  const Attention attention = checked_ragged(check, q, checked_caches(check, caches), out, options, arena);
  const ConstView mask = checked_mask(check, options.mask, longest_of(caches), out);
  if (out.size() == 0) return;
  attend_to_each(attention, queries.count(), state, [&](Index s) {
    return on_cache(check, attention, ragged_sequence(q, out, mask, queries, s),
                    *caches[static_cast<std::size_t>(s)]);
  });
}

}  // namespace oarlock
