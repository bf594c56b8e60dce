#include "attention/checks.hpp"

#include <algorithm>
#include <cmath>

#include "core/convert.hpp"
#include "core/shapes.hpp"
#include "kernels/attention/rounding.hpp"
#include "kernels/attention/staging.hpp"

namespace oarlock {
namespace {

void check_float(const Checks& check, const char* name, const ConstView& view) {
  if (view.dtype() != DType::f32 && !is_half(view.dtype()))
    fail(ErrorCode::type_mismatch, "{}: {} is {} but must be f32, bf16 or f16", check.operation(), name,
         view.dtype());
}

/// The elements of one key or value.
Index checked_row_size(const Checks& check, const char* name, const ConstView& view, bool reads_q8_0) {
  if (!reads_q8_0 || !view || view.dtype() != DType::u8) {
    check_tokens(check, name, view);
    return view.shape(-1);
  }
  check.rank_at_least(name, view, 2);
  if (view.shape(-1) % kernels::q8_0_block_bytes != 0 || view.stride(-1) != 1) {
    fail(ErrorCode::shape_mismatch,
         "{}: a row of {} must be contiguous Q8_0 blocks of 34 bytes, but has {} at a stride of {}",
         check.operation(), name, view.shape(-1), view.stride(-1));
  }
  return view.shape(-1) / kernels::q8_0_block_bytes * kernels::int8_group;
}

/// A copy in f32 of one number for each head, or null.
const float* for_each_head(const Checks& check, const char* name, const ConstView& view, Index heads,
                           bool (*is_valid)(float), const char* valid, Arena& arena) {
  if (!view) return nullptr;
  check.shape(name, view, {heads});
  check.place(name, view, Place::cpu());
  check_float(check, name, view);
  auto* numbers = arena.take<float>(heads);
  if (heads > 0) converter(view.dtype(), DType::f32)(view.data(), view.stride(0), numbers, 1, heads);
  for (Index head = 0; head < heads; ++head) {
    if (!is_valid(numbers[head]))
      fail(ErrorCode::invalid_argument, "{}: {}[{}] is {} but must be {}", check.operation(), name, head,
           numbers[head], valid);
  }
  return numbers;
}

void check_sizes(const Checks& check, const ConstView& q, const KeySizes& keys, const View& out) {
  check_tokens(check, "q", q);
  check_tokens(check, "out", out);
  if (keys.head_size != q.shape(-1) || keys.head_size == 0) {
    fail(ErrorCode::shape_mismatch,
         "{}: the queries' head size is {} and the keys' is {}, but they must be equal and not 0",
         check.operation(), q.shape(-1), keys.head_size);
  }
  if (const Index heads = heads_in(q); keys.heads == 0 ? heads != 0 : heads % keys.heads != 0) {
    fail(ErrorCode::shape_mismatch, "{}: there are {} query heads, which is no multiple of the {} key heads",
         check.operation(), heads, keys.heads);
  }
  check.shape("out", out, with_last(q.shape(), keys.value_size));
  check.writable("out", out);
  check.apart("q", q, "out", out);
}

void check_options(const Checks& check, const AttentionOptions& options, Index head_size) {
  const char* operation = check.operation();
  if (options.window && *options.window < 1)
    fail(ErrorCode::invalid_argument, "{}: window is {} but must be at least 1", operation, *options.window);
  if (options.scale && !std::isfinite(static_cast<float>(*options.scale)))
    fail(ErrorCode::invalid_argument, "{}: scale is {} but must be finite", operation, *options.scale);
  if (options.softcap && (*options.softcap <= 0 || !std::isnormal(static_cast<float>(*options.softcap))))
    fail(ErrorCode::invalid_argument, "{}: softcap is {} but must be positive and finite", operation,
         *options.softcap);
  if (options.mask_scales && (!options.mask || options.mask.dtype() == DType::boolean))
    fail(ErrorCode::invalid_argument, "{}: mask_scales needs a mask of floats", operation);
  if (options.arithmetic != Arithmetic::full && options.arithmetic != Arithmetic::int16) {
    fail(ErrorCode::invalid_argument, "{}: the arithmetic is {} but must be full or int16", operation,
         name_of(options.arithmetic));
  }
  if (options.arithmetic == Arithmetic::int16 && head_size > kernels::largest_int16_head) {
    fail(ErrorCode::unsupported, "{}: the head size is {} but int16 takes at most {}", operation, head_size,
         kernels::largest_int16_head);
  }
}

const std::int32_t* checked_indices(const Checks& check, const char* name, const ConstView& indices,
                                    const Dims& shape, const View& out) {
  check.shape(name, indices, shape);
  check.dtype(name, indices, DType::i32);
  check.apart(name, indices, "out", out);
  if (!indices.is_contiguous()) fail(ErrorCode::invalid_argument, "attention: {} must be contiguous", name);
  return indices.data<std::int32_t>();
}

}  // namespace

void check_tokens(const Checks& check, const char* name, const ConstView& view) {
  check.given(name, view);
  check.rank_at_least(name, view, 2);
  check.on_cpu(view.place());
  check_float(check, name, view);
}

void check_cache_rows(const Checks& check, const char* name, const ConstView& view, const Dims& shape) {
  check_tokens(check, name, view);
  if (Dims{heads_in(view), view.shape(-2), view.shape(-1)} != shape ||
      element_count(without_last(view.shape(), 3)) != 1)
    fail(ErrorCode::shape_mismatch, "{}: {} has shape {} but must be {}", check.operation(), name,
         view.shape(), shape);
}

KeySizes checked_keys(const Checks& check, const ConstView& k, const ConstView& v, const View& out,
                      bool reads_q8_0) {
  const Index head_size = checked_row_size(check, "k", k, reads_q8_0);
  const Index value_size = checked_row_size(check, "v", v, reads_q8_0);
  check.shape("v", v, with_last(k.shape(), v.shape(-1)));
  check.apart("k", k, "out", out);
  check.apart("v", v, "out", out);
  return {.heads = heads_in(k), .head_size = head_size, .value_size = value_size};
}

KeySizes checked_caches(const Checks& check, std::span<const KeyValueCache* const> caches) {
  const auto sizes_of = [&](const KeyValueCache* cache) {
    if (cache == nullptr) fail(ErrorCode::invalid_argument, "{}: a cache is null", check.operation());
    return KeySizes{
        .heads = cache->heads(), .head_size = cache->head_size(), .value_size = cache->value_size()};
  };
  const KeySizes first = sizes_of(caches[0]);
  for (const KeyValueCache* cache : caches) {
    if (const KeySizes own = sizes_of(cache); own != first) {
      fail(ErrorCode::shape_mismatch,
           "{}: one cache has {} heads with keys of {} and values of {}, but another has {} with {} and {}",
           check.operation(), first.heads, first.head_size, first.value_size, own.heads, own.head_size,
           own.value_size);
    }
  }
  return first;
}

Attention checked_attention(const Checks& check, const ConstView& q, const KeySizes& keys, const View& out,
                            const AttentionOptions& options, Arena& arena) {
  check_sizes(check, q, keys, out);
  check_options(check, options, keys.head_size);
  const Index heads = heads_in(q);
  const auto finite_numbers = [&](const char* name, const ConstView& view) {
    return for_each_head(
        check, name, view, heads, [](float x) { return std::isfinite(x); }, "finite", arena);
  };
  return {
      .key_heads = keys.heads,
      .group = heads / std::max<Index>(keys.heads, 1),
      .head_size = keys.head_size,
      .value_size = keys.value_size,
      .scale = static_cast<float>(options.scale.value_or(1 / std::sqrt(static_cast<double>(keys.head_size)))),
      .softcap = static_cast<float>(options.softcap.value_or(0)),
      .causal = options.causal,
      .window = std::min(options.window.value_or(no_window), no_window),
      .is_int16 = options.arithmetic == Arithmetic::int16,
      .sinks = for_each_head(
          check, "sinks", options.sinks, heads, [](float x) { return x < HUGE_VALF; }, "finite or -inf",
          arena),
      .slopes = finite_numbers("alibi_slopes", options.alibi_slopes),
      .mask_scales = finite_numbers("mask_scales", options.mask_scales)};
}

ConstView broadcast(const Checks& check, const char* name, const ConstView& view, const Dims& shape) {
  return {view.data(), view.dtype(), shape,
          broadcast_strides(check.operation(), name, view.shape(), view.strides(), shape)};
}

ConstView checked_mask(const Checks& check, const ConstView& mask, Index keys, const View& out) {
  if (!mask) return {};
  if (mask.dtype() != DType::boolean && mask.dtype() != DType::f32 && !is_half(mask.dtype())) {
    fail(ErrorCode::type_mismatch, "{}: the mask is {} but must be bool, f32, bf16 or f16", check.operation(),
         mask.dtype());
  }
  check.apart("the mask", mask, "out", out);
  return broadcast(check, "the mask", mask, with_last(out.shape(), keys));
}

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
  kernels::Range before{0, 0};
  for (Index query = 0; query < out.shape(-2); ++query) {
    const kernels::Range seen{attention.key_ranges[2 * query], attention.key_ranges[2 * query + 1]};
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

Sequence on_cache(const Checks& check, const Attention& attention, Sequence sequence,
                  const KeyValueCache& cache) {
  sequence.cache = &cache;
  sequence.keys = cache.size();
  sequence.window = std::min(cache.window().value_or(no_window), no_window);
  if (attention.window != no_window && attention.window > sequence.window) {
    fail(ErrorCode::invalid_argument, "{}: window is {} but the cache has one of {}", check.operation(),
         attention.window, sequence.window);
  }
  if (const Index first = seen_by(attention, sequence, 0).begin;
      sequence.queries > 0 && first < cache.start()) {
    fail(ErrorCode::out_of_range,
         "{}: a query sees token {}, but the cache's window has dropped the first {}", check.operation(),
         first, cache.start());
  }
  return sequence;
}

}  // namespace oarlock
