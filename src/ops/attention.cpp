#include "oarlock/attention.hpp"

#include <algorithm>
#include <cmath>

#include "attention/checks.hpp"
#include "core/memory.hpp"
#include "core/shapes.hpp"
#include "ops/sequences.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

struct KeySizes {
  Index heads;
  Index head_size;
  Index value_size;
};

Dims with_last(Dims shape, Index length) {
  shape[shape.size() - 1] = length;
  return shape;
}

/// Checks all that does not depend on where the keys are.
Attention checked(const Checks& check, const ConstView& q, const KeySizes& keys, const View& out,
                  const AttentionOptions& options) {
  check_tokens(check, "q", q);
  check_tokens(check, "out", out);
  const Index heads = heads_in(q);
  if (keys.head_size != q.shape(-1) || keys.head_size == 0) {
    fail(ErrorCode::shape_mismatch,
         "{}: the queries' head size is {} and the keys' is {}, but they must be equal and not 0",
         check.operation(), q.shape(-1), keys.head_size);
  }
  if (keys.heads == 0 ? heads != 0 : heads % keys.heads != 0) {
    fail(ErrorCode::shape_mismatch, "{}: there are {} query heads, which is no multiple of the {} key heads",
         check.operation(), heads, keys.heads);
  }
  check.shape("out", out, with_last(q.shape(), keys.value_size));
  check.writable("out", out);
  check.apart("q", q, "out", out);
  if (options.window && *options.window < 1)
    fail(ErrorCode::invalid_argument, "{}: window is {} but must be at least 1", check.operation(),
         *options.window);
  const auto scale =
      static_cast<float>(options.scale.value_or(1 / std::sqrt(static_cast<double>(keys.head_size))));
  if (!std::isfinite(scale))
    fail(ErrorCode::invalid_argument, "{}: scale is {} but must be finite", check.operation(), scale);
  constexpr Index unlimited = Index{1} << 61;
  const Index reach = std::min(options.window.value_or(unlimited), unlimited) - 1;
  return {keys.heads,
          heads / std::max<Index>(keys.heads, 1),
          keys.head_size,
          keys.value_size,
          scale,
          reach,
          options.causal ? 0 : reach};
}

KeySizes checked_keys(const Checks& check, const ConstView& k, const ConstView& v, const View& out) {
  check_tokens(check, "k", k);
  check_tokens(check, "v", v);
  check.shape("v", v, with_last(k.shape(), v.shape(-1)));
  check.apart("k", k, "out", out);
  check.apart("v", v, "out", out);
  return {heads_in(k), k.shape(-1), v.shape(-1)};
}

ConstView broadcast(const Checks& check, const char* name, const ConstView& view, const Dims& shape) {
  return {view.data(), view.dtype(), shape,
          broadcast_strides(check.operation(), name, view.shape(), view.strides(), shape)};
}

/// The mask with q's axes, or no view.
ConstView checked_mask(const Checks& check, const ConstView& q, Index keys, const View& out,
                       const ConstView& mask) {
  if (!mask) return {};
  if (mask.dtype() != DType::boolean && mask.dtype() != DType::f32 && !is_half(mask.dtype())) {
    fail(ErrorCode::type_mismatch, "{}: the mask is {} but must be bool, f32, bf16 or f16", check.operation(),
         mask.dtype());
  }
  check.apart("the mask", mask, "out", out);
  return broadcast(check, "the mask", mask, with_last(q.shape(), keys));
}

const std::int32_t* checked_indices(const Checks& check, const char* name, const ConstView& indices,
                                    const Dims& shape, const View& out) {
  check.shape(name, indices, shape);
  check.dtype(name, indices, DType::i32);
  check.apart(name, indices, "out", out);
  if (!indices.is_contiguous()) fail(ErrorCode::invalid_argument, "attention: {} must be contiguous", name);
  return indices.data<std::int32_t>();
}

/// Takes `key_rows` and `key_ranges` for k and v of so many rows, and returns the number of keys.
Index choose_keys(const Checks& check, Attention& attention, Index rows, const View& out,
                  const AttentionOptions& options) {
  const Index keys = options.key_rows ? options.key_rows.size() : rows;
  if (options.key_rows) {
    attention.key_rows = checked_indices(check, "key_rows", options.key_rows, {keys}, out);
    for (const Index row : std::span(attention.key_rows, static_cast<std::size_t>(keys))) {
      if (row < 0 || row >= rows)
        fail(ErrorCode::out_of_range, "attention: key_rows holds {} but k has {} rows", row, rows);
    }
  }
  if (!options.key_ranges) return keys;
  if (options.causal || options.window)
    fail(ErrorCode::invalid_argument, "attention: key_ranges takes the place of causal and window");
  attention.key_ranges = checked_indices(check, "key_ranges", options.key_ranges, {out.shape(-2), 2}, out);
  kernels::KeyRange before{0, 0};
  for (Index query = 0; query < out.shape(-2); ++query) {
    const kernels::KeyRange seen{attention.key_ranges[2 * query], attention.key_ranges[2 * query + 1]};
    if (seen.begin < before.begin || seen.end < std::max(before.end, seen.begin) || seen.end > keys) {
      fail(ErrorCode::out_of_range,
           "attention: key_ranges gives query {} the keys [{}, {}), but ranges must lie among the {} keys "
           "and never fall",
           query, seen.begin, seen.end, keys);
    }
    before = seen;
  }
  return keys;
}

void refuse_chosen_keys(const Checks& check, const AttentionOptions& options) {
  if (options.key_rows || options.key_ranges)
    fail(ErrorCode::unsupported, "{}: only attention on k and v takes key_rows and key_ranges",
         check.operation());
}

/// One sequence's heads, at a position among the leading axes.
Heads heads_at(const ConstView& view, Index position) {
  if (!view || view.size() == 0) return {};
  Heads heads = heads_of(view);
  for (int axis = view.rank() - 4; axis >= 0; position /= view.shape(axis--))
    heads.first = heads.first.moved(position % view.shape(axis) * view.stride(axis));
  return heads;
}

/// Attends with `count` sequences, each `make(index)`.
template <class Make>
void attend_to_each(const Attention& attention, Index count, const ContextState& context, const Make& make) {
  const Scratch memory(count * Index{sizeof(Sequence)});
  for (Index index = 0; index < count; ++index) memory.data<Sequence>()[index] = make(index);
  attend(attention, {memory.data<Sequence>(), static_cast<std::size_t>(count)}, context);
}

/// With one cache for each position among q's leading axes, or one for all.
void attend_to_caches(const Checks& check, const ConstView& q, std::span<const KeyValueCache* const> caches,
                      const View& out, const AttentionOptions& options, const ContextState& context) {
  refuse_chosen_keys(check, options);
  Index longest = 0;
  for (const KeyValueCache* cache : caches) {
    if (cache == nullptr) fail(ErrorCode::invalid_argument, "attention: a cache is null");
    if (cache->heads() != caches[0]->heads() || cache->head_size() != caches[0]->head_size()) {
      fail(ErrorCode::shape_mismatch, "attention: one cache has {} heads of size {} but another has {} of {}",
           caches[0]->heads(), caches[0]->head_size(), cache->heads(), cache->head_size());
    }
    longest = std::max(longest, cache->size());
  }
  const KeyValueCache& first = *caches[0];
  const Attention attention =
      checked(check, q, {first.heads(), first.head_size(), first.head_size()}, out, options);
  const ConstView mask = checked_mask(check, q, longest, out, options.mask);
  if (out.size() == 0) return;
  attend_to_each(attention, element_count(without_last(q.shape(), 3)), context, [&](Index index) {
    const KeyValueCache* cache = caches[caches.size() == 1 ? 0 : static_cast<std::size_t>(index)];
    return Sequence{q.shape(-2),
                    cache->size(),
                    heads_at(q, index),
                    heads_at(out, index),
                    heads_at(mask, index),
                    cache,
                    {},
                    {}};
  });
}

}  // namespace

void attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
               const AttentionOptions& options, const Context& context) {
  constexpr Checks check("attention");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), q, k, v, out);
  Attention attention = checked(check, q, checked_keys(check, k, v, out), out, options);
  const Index count = choose_keys(check, attention, k.shape(-2), out, options);
  const ConstView mask = checked_mask(check, q, count, out, options.mask);
  Dims shape = q.shape();
  shape[shape.size() - 2] = k.shape(-2);
  if (shape.size() > 2) shape[shape.size() - 3] = attention.key_heads;
  const ConstView keys = broadcast(check, "k", k, shape);
  const ConstView values = broadcast(check, "v", v, with_last(shape, attention.value_size));
  if (out.size() == 0) return;
  attend_to_each(attention, element_count(without_last(shape, 3)), state, [&](Index index) {
    return Sequence{q.shape(-2),           count,   heads_at(q, index),    heads_at(out, index),
                    heads_at(mask, index), nullptr, heads_at(keys, index), heads_at(values, index)};
  });
}

void attention(const ConstView& q, const KeyValueCache& cache, const View& out,
               const AttentionOptions& options, const Context& context) {
  constexpr Checks check("attention");
  const Trace trace(state_of(context), check.operation(), q, out);
  attend_to_caches(check, q, std::array{&cache}, out, options, state_of(context));
}

void attention(const ConstView& q, std::span<const KeyValueCache* const> caches, const View& out,
               const AttentionOptions& options, const Context& context) {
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
  check.shape("out", out, with_last(q.shape(), v.shape(-1)));
  if (options.mask) fail(ErrorCode::unsupported, "ragged_attention: it takes no mask");
  refuse_chosen_keys(check, options);
  const Sequences queries(check, "query_offsets", query_offsets, q);
  const Sequences keys(check, "key_offsets", key_offsets, k);
  check_count(check, "sequences of keys", keys.count(), queries);
  const std::array by_head{q.swap_axes(0, 1), ConstView(out.swap_axes(0, 1)), k.swap_axes(0, 1),
                           v.swap_axes(0, 1)};
  const Attention attention = checked(check, by_head[0], checked_keys(check, by_head[2], by_head[3], out),
                                      out.swap_axes(0, 1), options);
  if (out.size() == 0) return;
  const auto from = [&](std::size_t operand, Index row) {
    const Heads heads = heads_of(by_head[operand]);
    return Heads{heads.first.from(row, 0), heads.stride};
  };
  attend_to_each(attention, queries.count(), state, [&](Index s) {
    return Sequence{
        queries.length(s), keys.length(s),         from(0, queries.start(s)), from(1, queries.start(s)), {},
        nullptr,           from(2, keys.start(s)), from(3, keys.start(s))};
  });
}

}  // namespace oarlock
