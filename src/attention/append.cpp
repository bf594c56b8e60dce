// Adds tokens to caches: all of them, or none.

#include <algorithm>
#include <cmath>

#include "attention/checks.hpp"
#include "attention/pages.hpp"
#include "core/memory.hpp"
#include "core/sequences.hpp"
#include "kernels/attention/rounding.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using kernels::floats_per_line;
using kernels::keys_per_block;

constexpr double appended_per_thread = 8192;

/// Encodes keys and values a row at a time.
class RowEncoder {
 public:
  RowEncoder(const Checks& check, Storage storage, Index longest, Isa isa, Arena& arena)
      : check_(check),
        storage_(storage),
        isa_(isa),
        wide_(arena.take<float>(round_up(longest, kernels::int8_group))) {}

  template <class T>
  void encode(const char* name, const Matrix& given, Index size, T* row, float* scales) const {
    if constexpr (std::same_as<T, std::int8_t>) {
      const Index groups = ceil_div(size, kernels::int8_group);
      std::fill(widened(given, size) + size, wide_ + groups * kernels::int8_group, 0.0F);
      if (kernels::rounding_kernels(isa_).round_to_groups(wide_, groups, row, scales)) return;
      fail(ErrorCode::invalid_argument, "{}: the {} hold {}, which a cache in int8 cannot",
           check_.operation(), name,
           *std::find_if_not(wide_, wide_ + size, [](float value) { return std::isfinite(value); }));
    } else {
      copy_matrix(isa_, given, {row, dtype_of<T>, size, 1}, 1, size);
      if constexpr (!std::same_as<T, float>) refuse_new_infinities(name, given, row, size);
    }
  }

 private:
  float* widened(const Matrix& given, Index size) const {
    copy_matrix(isa_, given, {wide_, DType::f32, size, 1}, 1, size);
    return wide_;
  }

  template <class Half>
  void refuse_new_infinities(const char* name, const Matrix& given, const Half* row, Index size) const {
    constexpr int infinity = std::same_as<Half, Float16> ? 0x7C00 : 0x7F80;
    const auto is_infinite = [](Half half) { return (half.bits & 0x7FFF) == infinity; };
    if (given.dtype == dtype_of<Half> || std::count_if(row, row + size, is_infinite) == 0) return;
    const float* values = widened(given, size);
    for (Index index = 0; index < size; ++index) {
      if (!is_infinite(row[index]) || std::isinf(values[index])) continue;
      fail(ErrorCode::invalid_argument, "{}: the {} hold {}, which is too large for a cache in {}; use {}",
           check_.operation(), name, values[index], name_of(storage_),
           std::same_as<Half, Float16> ? "bf16 or f32" : "f32");
    }
  }

  const Checks& check_;
  Storage storage_;
  Isa isa_;
  float* wide_;
};

/// One cache's new tokens. Until `commit` it changes nothing that can be read.
class Appending {
 public:
  Appending(const Checks& check, KeyValueCache& cache, Heads keys, Heads values, Index tokens)
      : check_(check),
        cache_(cache),
        layout_(cache),
        keys_(keys),
        values_(values),
        tokens_(tokens),
        start_(cache.start()) {
    if (tokens == 0) return;
    if (cache.window()) start_ = std::max(start_, cache.size() - (*cache.window() - 1));
    if (const Index held = cache.size() - start_; tokens > cache.capacity() - held) {
      fail(ErrorCode::out_of_range,
           "{}: the cache is full: it holds {} tokens of its capacity of {}, and {} more do not fit",
           check.operation(), held, cache.capacity(), tokens);
    }
    auto& state = detail::CacheAccess::state(cache);
    const std::size_t used = pages_in_use(cache);
    const bool has_room = used > 0 && cache.size() % keys_per_block != 0;
    first_empty_ = cache.size() / keys_per_block + (has_room ? 1 : 0);
    if (has_room && is_shared(state.pages[used - 1])) copy_ = new_pages(1, page_bytes(), 0)[0];
    const Index missing = end_block() - cache.start() / keys_per_block - std::ssize(state.pages);
    if (missing <= 0) return;
    added_ = new_pages(missing, page_bytes(), state.own_bytes + grown_bytes());
    state.pages.reserve(state.pages.size() + added_.size());
  }

  void write(Index head, Isa isa) const {
    if (tokens_ == 0) return;
    if (copy_)
      std::copy_n(layout_.head(cache_, first_empty_ - 1, head), layout_.head_bytes,
                  head_in(first_empty_ - 1, head));
    // The kernels read whole lines, and values rely on the zeros that pad them.
    for (Index block = first_empty_; block < end_block(); ++block)
      std::fill_n(head_in(block, head), layout_.head_bytes, std::byte{0});
    switch (cache_.storage()) {
      case Storage::f16: return write_as<Float16>(head, isa);
      case Storage::bf16: return write_as<BFloat16>(head, isa);
      case Storage::int8: return write_as<std::int8_t>(head, isa);
      default: return write_as<float>(head, isa);
    }
  }

  void commit() noexcept {
    if (tokens_ == 0) return;
    auto& state = detail::CacheAccess::state(cache_);
    if (copy_) state.pages[pages_in_use(cache_) - 1] = std::move(copy_);
    std::ranges::move(added_, std::back_inserter(state.pages));
    const Index passed = start_ / keys_per_block - state.start / keys_per_block;
    state.pages.erase(state.pages.begin(), state.pages.begin() + passed);
    state.own_bytes = std::max<Index>(state.own_bytes + grown_bytes() - passed * page_bytes(), 0);
    state.start = start_;
    state.size += tokens_;
  }

 private:
  Index end_block() const { return ceil_div(cache_.size() + tokens_, keys_per_block); }
  Index page_bytes() const { return cache_.heads() * layout_.head_bytes; }
  Index grown_bytes() const { return (end_block() - first_empty_) * page_bytes(); }

  std::byte* head_in(Index block, Index head) const {
    const std::vector<Page>& old = detail::CacheAccess::state(cache_).pages;
    const auto index = static_cast<std::size_t>(block - cache_.start() / keys_per_block);
    const Page& page = block < first_empty_ && copy_ ? copy_
                       : index < old.size()          ? old[index]
                                                     : added_[index - old.size()];
    return page.get() + head * layout_.head_bytes;
  }

  template <class T>
  void write_as(Index head, Isa isa) const {
    const Index size = cache_.head_size();
    const kernels::Operand &keys = layout_.keys.layout, &values = layout_.values.layout;
    Arena arena;
    const RowEncoder encoder(check_, cache_.storage(), std::max(size, cache_.value_size()), isa, arena);
    T* row = arena.take<T>(round_up(size, kernels::int8_group));
    auto* scales = arena.take<float>(keys.groups);
    const auto put_in_lane = [](const auto* from, Index count, auto* lane) {
      for (Index index = 0; index < count; ++index) lane[index * floats_per_line] = from[index];
    };
    for (Index token = 0; token < tokens_; ++token) {
      std::byte* stored = head_in((cache_.size() + token) / keys_per_block, head);
      const Index key = (cache_.size() + token) % keys_per_block, line = key / floats_per_line,
                  lane = key % floats_per_line;
      encoder.encode("keys", keys_.at(head).from(token, 0), size, row, scales);
      put_in_lane(row, size,
                  reinterpret_cast<T*>(layout_.keys.elements(stored) + line * keys.line_stride) + lane);
      put_in_lane(scales, keys.groups,
                  layout_.keys.scales(stored) + line * keys.groups * floats_per_line + lane);
      encoder.encode("values", values_.at(head).from(token, 0), cache_.value_size(),
                     reinterpret_cast<T*>(layout_.values.elements(stored) + key * values.step_stride),
                     layout_.values.scales(stored) + key * values.groups);
    }
  }

  const Checks& check_;
  KeyValueCache& cache_;
  PageLayout layout_;
  Heads keys_;
  Heads values_;
  Index tokens_;
  Index start_;
  /// The first block that has no token yet.
  Index first_empty_ = 0;
  /// Takes the place of a last page that is shared.
  Page copy_;
  std::vector<Page> added_;
};

void append_all(std::span<Appending> all, Index heads, Index elements, const ContextState& context) {
  const int threads = threads_for(context, static_cast<double>(elements), appended_per_thread);
  parallel_for(context, threads, std::ssize(all) * heads, [&](Index item) {
    all[static_cast<std::size_t>(item / heads)].write(item % heads, context.isa);
  });
  for (Appending& each : all) each.commit();
}

}  // namespace

void KeyValueCache::append(const ConstView& keys, const ConstView& values, const Context& context) {
  static constexpr Checks check("append");
  const Trace trace(state_of(context), check.operation(), keys, values);
  check.rank_at_least("keys", keys, 2);
  const Index tokens = keys.shape(-2);
  check_cache_rows(check, "keys", keys, {heads(), tokens, head_size()});
  check_cache_rows(check, "values", values, {heads(), tokens, value_size()});
  Appending one(check, *this, heads_of(keys), heads_of(values), tokens);
  append_all({&one, 1}, heads(), keys.size(), state_of(context));
}

void ragged_append(std::span<KeyValueCache* const> caches, const ConstView& keys, const ConstView& values,
                   Offsets offsets, const Context& context) {
  static constexpr Checks check("ragged_append");
  const Trace trace(state_of(context), check.operation(), keys, values);
  for (const auto& [name, view] : {std::pair{"keys", keys}, {"values", values}}) {
    check_tokens(check, name, view);
    check.rank(name, view, 3);
  }
  const Sequences sequences(check, "offsets", offsets, keys);
  check_count(check, "caches", std::ssize(caches), sequences);
  if (caches.empty()) return;
  const KeySizes sizes = checked_caches(check, caches);
  check.shape("keys", keys, {keys.shape(0), sizes.heads, sizes.head_size});
  check.shape("values", values, {keys.shape(0), sizes.heads, sizes.value_size});
  std::vector sorted(caches.begin(), caches.end());
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end())
    fail(ErrorCode::overlap, "ragged_append: a cache is in the list twice");
  std::vector<Appending> all;
  all.reserve(caches.size());
  for (Index s = 0; s < sequences.count(); ++s) {
    all.emplace_back(check, *caches[static_cast<std::size_t>(s)], ragged_heads(keys, sequences.start(s)),
                     ragged_heads(values, sequences.start(s)), sequences.length(s));
  }
  append_all(all, sizes.heads, keys.size(), state_of(context));
}

}  // namespace oarlock
