#include "attention/checks.hpp"
#include "attention/pages.hpp"
#include "core/shapes.hpp"

namespace oarlock {
namespace {

using kernels::floats_per_line;
using kernels::int8_group;
using kernels::keys_per_block;
using kernels::Operand;

/// In int8 it has yet to be scaled.
float stored_at(const Operand& operand, Index step, Index column) {
  const void* line =
      advance(operand.data, step * operand.step_stride + column / floats_per_line * operand.line_stride);
  const Index lane = column % floats_per_line;
  switch (operand.encoding) {
    case Operand::f16: return static_cast<float>(static_cast<const Float16*>(line)[lane]);
    case Operand::bf16: return static_cast<float>(static_cast<const BFloat16*>(line)[lane]);
    case Operand::int8: return static_cast<const std::int8_t*>(line)[lane];
    default: return static_cast<const float*>(line)[lane];
  }
}

float key_at(const Operand& keys, Index key, Index index) {
  if (keys.groups == 0) return stored_at(keys, index, key);
  const Index group = key / floats_per_line * keys.groups + index / int8_group;
  return stored_at(keys, index, key) * keys.scales[group * floats_per_line + key % floats_per_line];
}

float value_at(const Operand& values, Index key, Index index) {
  if (values.groups == 0) return stored_at(values, key, index);
  return stored_at(values, key, index) * values.scales[key * values.groups + index / int8_group];
}

}  // namespace

KeyValueCache::KeyValueCache(Index heads, Index head_size, Index capacity, Storage storage,
                             const CacheOptions& options) {
  constexpr const char* operation = "KeyValueCache";
  const Index value_size = options.value_size.value_or(head_size);
  const auto require = [](const char* name, Index value, Index least) {
    if (value < least)
      fail(ErrorCode::invalid_argument, "KeyValueCache: {} is {} but must be at least {}", name, value,
           least);
  };
  require("heads", heads, 1);
  require("head_size", head_size, 1);
  require("value_size", value_size, 1);
  require("capacity", capacity, 0);
  require("window", options.window.value_or(1), 1);
  require("start", options.start, 0);
  if (options.start > 0 && !options.window)
    fail(ErrorCode::invalid_argument, "KeyValueCache: only a cache with a window can start after 0");
  encoding_for(storage);
  // With room to spare for all padding.
  checked_product(operation,
                  checked_product(operation, heads, std::max({capacity, options.start, keys_per_block})),
                  checked_product(operation, std::max(head_size, value_size), 1024));
  state_ = {.heads = heads,
            .head_size = head_size,
            .value_size = value_size,
            .capacity = capacity,
            .window = options.window,
            .storage = storage,
            .start = options.start,
            .size = options.start,
            .pages = {}};
}

void KeyValueCache::truncate(Index tokens) {
  if (tokens < 0 || tokens > size())
    fail(ErrorCode::out_of_range, "truncate: the cache has {} tokens, so it cannot keep {}", size(), tokens);
  if (tokens != 0 && tokens < start()) {
    fail(ErrorCode::out_of_range,
         "truncate: the window has dropped the first {} tokens, so the cache cannot keep {}", start(),
         tokens);
  }
  const std::size_t before = pages_in_use(*this);
  state_.start = std::min(start(), tokens);
  state_.size = tokens;
  if (const std::size_t kept = pages_in_use(*this); kept < before) {
    state_.pages.resize(kept);
    state_.own_bytes = 0;
  }
}

KeyValueCache KeyValueCache::clone() const {
  KeyValueCache copy;
  copy.state_ = state_;
  copy.state_.pages.resize(pages_in_use(*this));
  copy.state_.own_bytes = 0;
  return copy;
}

void KeyValueCache::read(const View& keys, const View& values) const {
  constexpr Checks check("read");
  const Index tokens = size() - start();
  check_cache_rows(check, "keys", keys, {heads(), tokens, head_size()});
  check_cache_rows(check, "values", values, {heads(), tokens, value_size()});
  for (const auto& [name, view] : {std::pair{"keys", keys}, {"values", values}}) {
    check.dtype(name, view, DType::f32);
    check.writable(name, view);
  }
  check.apart("keys", keys, "values", values);
  const PageLayout layout(*this);
  for (Index head = 0; head < heads(); ++head) {
    for (Index token = 0; token < tokens; ++token) {
      std::byte* stored = layout.head(*this, (start() + token) / keys_per_block, head);
      const auto write = [&](const View& out, const Operand& operand, const auto& element) {
        const Matrix row = heads_of(out).at(head).from(token, 0);
        for (Index index = 0; index < out.shape(-1); ++index)
          static_cast<float*>(row.data)[index * row.column_stride] =
              element(operand, (start() + token) % keys_per_block, index);
      };
      write(keys, layout.keys.in(stored), key_at);
      write(values, layout.values.in(stored), value_at);
    }
  }
}

}  // namespace oarlock
