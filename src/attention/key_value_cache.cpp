#include <algorithm>
#include <cmath>
#include <cstring>

#include "attention/checks.hpp"
#include "core/memory.hpp"
#include "core/shapes.hpp"
#include "oarlock/attention.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using kernels::keys_per_block;

constexpr double appended_per_thread = 8192;

/// Where a weight [output, input] lies in panels of `T`. The format is a constant, since this is the inner
/// loop.
template <class T>
T& element(const Panels& panels, std::byte* data, Index output, Index input) {
  static constexpr Format format = format_of(storage_for(dtype_of<T>));
  return *reinterpret_cast<T*>(data + output / panel_width * panels.stride +
                               input / format.steps_per_line * cache_line +
                               format.byte_of(input % format.steps_per_line, output % panel_width));
}

/// Calls `use(stored key, stored value, index)` on each element of one token of one head.
template <class T, class Use>
void for_each_element(const KeyValueCache& cache, const CacheLayout& layout, Index head, Index token,
                      const Use& use) {
  std::byte* keys = detail::CacheAccess::block(cache, layout, head, token / keys_per_block);
  std::byte* values = keys + layout.keys.bytes();
  const Index key = token % keys_per_block;
  for (Index index = 0; index < cache.head_size(); ++index)
    use(element<T>(layout.keys, keys, key, index), element<T>(layout.values, values, index, key), index);
}

template <class Visitor>
void visit_storage(Storage storage, const Visitor& visitor) {
  if (storage == Storage::f32) return visitor(float{});
  storage == Storage::f16 ? visitor(Float16{}) : visitor(BFloat16{});
}

template <class T>
bool is_infinite(T half) {
  return (half.bits & 0x7FFF) == (std::same_as<T, Float16> ? 0x7C00 : 0x7F80);
}

/// Narrows one head of one token. An infinity that was given is kept.
template <class T>
void narrow_row(const char* name, const Matrix& given, T* row, Index size, Isa isa) {
  copy_matrix(isa, given, {row, dtype_of<T>, size, 1}, 1, size);
  if constexpr (!std::same_as<T, float>) {
    for (Index index = 0; given.dtype != dtype_of<T> && index < size; ++index) {
      if (!is_infinite(row[index])) [[likely]]
        continue;
      float value = 0;
      copy_matrix(isa, given.from(0, index), {&value, DType::f32, 1, 1}, 1, 1);
      if (std::isinf(value)) continue;
      fail(ErrorCode::invalid_argument,
           "append: the {} hold {}, which is too large for a cache in {}; use {}", name, value, dtype_of<T>,
           std::same_as<T, Float16> ? "bf16 or f32" : "f32");
    }
  }
}

void check_shape(const Checks& check, const char* name, const ConstView& view, const KeyValueCache& cache,
                 Index tokens) {
  check_tokens(check, name, view);
  if (heads_in(view) != cache.heads() || view.shape(-2) != tokens || view.shape(-1) != cache.head_size() ||
      element_count(without_last(view.shape(), 3)) != 1) {
    fail(ErrorCode::shape_mismatch, "{}: {} has shape {} but must be {}", check.operation(), name,
         view.shape(), Dims{cache.heads(), tokens, cache.head_size()});
  }
}

}  // namespace

KeyValueCache::KeyValueCache(Index heads, Index head_size, Index capacity, Storage storage) {
  constexpr const char* operation = "KeyValueCache";
  if (heads < 1 || head_size < 1 || capacity < 0) {
    fail(ErrorCode::invalid_argument,
         "KeyValueCache: heads, head_size and capacity are {}, {} and {}, but must be at least 1, 1 and 0",
         heads, head_size, capacity);
  }
  if (storage != Storage::f32 && storage != Storage::f16 && storage != Storage::bf16)
    fail(ErrorCode::invalid_argument, "KeyValueCache: storage is {} but must be f32, f16 or bf16",
         name_of(storage));
  // With room to spare for all padding.
  checked_product(operation, checked_product(operation, heads, std::max(capacity, keys_per_block)),
                  checked_product(operation, head_size, 1024));
  state_ = {heads, head_size, capacity,
            0,     storage,   allocate(heads * CacheLayout(storage, head_size, capacity).head_bytes)};
}

void KeyValueCache::append(const ConstView& keys, const ConstView& values, const Context& context) {
  constexpr Checks check("append");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), keys, values);
  check.rank_at_least("keys", keys, 2);
  const Index tokens = keys.shape(-2);
  check_shape(check, "keys", keys, *this, tokens);
  check_shape(check, "values", values, *this, tokens);
  if (tokens > capacity() - size()) {
    fail(ErrorCode::out_of_range,
         "append: the cache is full: it holds {} tokens of its capacity of {}, and {} more do not fit",
         size(), capacity(), tokens);
  }
  const CacheLayout layout(*this);
  const int threads = threads_for(state, static_cast<double>(keys.size()), appended_per_thread);
  visit_storage(storage(), [&]<class T>(T) {
    parallel_for(state, threads, heads(), [&](Index head) {
      const Scratch scratch(2 * head_size() * Index{sizeof(T)});
      T* new_key = scratch.data<T>();
      T* new_value = new_key + head_size();
      for (Index token = 0; token < tokens; ++token) {
        const Index position = size() + token;
        // The kernels read whole lines, so a block must hold no stale bytes.
        if (position % keys_per_block == 0) {
          std::fill_n(detail::CacheAccess::block(*this, layout, head, position / keys_per_block),
                      layout.block_bytes, std::byte{0});
        }
        narrow_row("keys", heads_of(keys).at(head).from(token, 0), new_key, head_size(), state.isa);
        narrow_row("values", heads_of(values).at(head).from(token, 0), new_value, head_size(), state.isa);
        for_each_element<T>(*this, layout, head, position, [&](T& key, T& value, Index index) {
          key = new_key[index];
          value = new_value[index];
        });
      }
    });
  });
  // Until now nothing that can be read has changed.
  state_.size += tokens;
}

void KeyValueCache::truncate(Index tokens) {
  if (tokens < 0 || tokens > size())
    fail(ErrorCode::out_of_range, "truncate: the cache holds {} tokens, so it cannot keep {}", size(),
         tokens);
  state_.size = tokens;
}

KeyValueCache KeyValueCache::clone() const {
  if (heads() == 0) return {};
  KeyValueCache copy(heads(), head_size(), capacity(), storage());
  const CacheLayout layout(*this);
  for (Index head = 0; head < heads(); ++head) {
    std::copy_n(detail::CacheAccess::block(*this, layout, head, 0),
                ceil_div(size(), keys_per_block) * layout.block_bytes,
                detail::CacheAccess::block(copy, layout, head, 0));
  }
  copy.state_.size = size();
  return copy;
}

void KeyValueCache::read(const View& keys, const View& values) const {
  constexpr Checks check("read");
  for (const auto& [name, view] : {std::pair{"keys", keys}, {"values", values}}) {
    check_shape(check, name, view, *this, size());
    check.dtype(name, view, DType::f32);
    check.writable(name, view);
  }
  check.apart("keys", keys, "values", values);
  const CacheLayout layout(*this);
  visit_storage(storage(), [&]<class T>(T) {
    for (Index head = 0; head < heads(); ++head) {
      const Matrix key_rows = heads_of(keys).at(head);
      const Matrix value_rows = heads_of(values).at(head);
      for (Index token = 0; token < size(); ++token) {
        for_each_element<T>(*this, layout, head, token, [&](T key, T value, Index index) {
          *static_cast<float*>(key_rows.from(token, index).data) = static_cast<float>(key);
          *static_cast<float*>(value_rows.from(token, index).data) = static_cast<float>(value);
        });
      }
    }
  });
}

}  // namespace oarlock
