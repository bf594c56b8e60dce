#include "oarlock/attention.hpp"
#include "c_api/arguments.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

struct oarlock_cache {
  KeyValueCache value;
};

namespace {

AttentionOptions attention_options(const Arguments& take, const oarlock_attention_options* theirs) {
  const oarlock_attention_options read = take.options(theirs, OARLOCK_ATTENTION_OPTIONS_INIT);
  AttentionOptions options{.causal = read.causal != 0,
                           .mask = take.optional_view("the mask", read.mask),
                           .sinks = take.optional_view("sinks", read.sinks),
                           .alibi_slopes = take.optional_view("alibi_slopes", read.alibi_slopes),
                           .arithmetic = take.arithmetic(read.arithmetic),
                           .key_rows = take.optional_view("key_rows", read.key_rows),
                           .key_ranges = take.optional_view("key_ranges", read.key_ranges),
                           .mask_scales = take.optional_view("mask_scales", read.mask_scales),
                           .reads_q8_0 = read.reads_q8_0 != 0};
  if (read.scale != 0 || read.has_scale != 0) options.scale = read.scale;
  if (read.window != 0) options.window = read.window;
  if (read.softcap != 0) options.softcap = read.softcap;
  return options;
}

}  // namespace

oarlock_status oarlock_attention(const oarlock_view* q, const oarlock_view* k, const oarlock_view* v,
                                 const oarlock_view* out, const oarlock_attention_options* options,
                                 const oarlock_context* context) {
  return guarded("attention", [&](const Arguments& take) {
    attention(take.view("q", q), take.view("k", k), take.view("v", v), take.output("out", out),
              attention_options(take, options), on(context));
  });
}

oarlock_status oarlock_ragged_attention(const oarlock_view* q, oarlock_offsets query_offsets,
                                        const oarlock_view* k, const oarlock_view* v,
                                        oarlock_offsets key_offsets, const oarlock_view* out,
                                        const oarlock_attention_options* options,
                                        const oarlock_context* context) {
  return guarded("ragged_attention", [&](const Arguments& take) {
    ragged_attention(take.view("q", q), take.offsets(query_offsets), take.view("k", k), take.view("v", v),
                     take.offsets(key_offsets), take.output("out", out), attention_options(take, options),
                     on(context));
  });
}

oarlock_status oarlock_cache_create(int64_t heads, int64_t head_size, int64_t capacity, int32_t storage,
                                    oarlock_cache** cache) {
  return oarlock_cache_create_with(heads, head_size, capacity, storage, nullptr, cache);
}

oarlock_status oarlock_cache_create_with(int64_t heads, int64_t head_size, int64_t capacity, int32_t storage,
                                         const oarlock_cache_options* options, oarlock_cache** cache) {
  return guarded("cache_create", [&](const Arguments& take) {
    auto*& result = take.result("the result", cache);
    const oarlock_cache_options read = take.options(options, OARLOCK_CACHE_OPTIONS_INIT);
    CacheOptions taken{.start = read.start};
    if (read.value_size != 0) taken.value_size = read.value_size;
    if (read.window != 0) taken.window = read.window;
    result = new oarlock_cache{{heads, head_size, capacity, take.storage(storage), taken}};
  });
}

oarlock_status oarlock_cache_clone(const oarlock_cache* cache, oarlock_cache** copy) {
  return guarded("cache_clone", [&](const Arguments& take) {
    auto*& result = take.result("the result", copy);
    result = new oarlock_cache{take.given("cache", cache)->value.clone()};
  });
}

void oarlock_cache_free(oarlock_cache* cache) { delete cache; }

oarlock_status oarlock_cache_append(oarlock_cache* cache, const oarlock_view* keys,
                                    const oarlock_view* values, const oarlock_context* context) {
  return guarded("cache_append", [&](const Arguments& take) {
    take.given("cache", cache)
        ->value.append(take.view("keys", keys), take.view("values", values), on(context));
  });
}

oarlock_status oarlock_cache_truncate(oarlock_cache* cache, int64_t tokens) {
  return guarded("cache_truncate",
                 [&](const Arguments& take) { take.given("cache", cache)->value.truncate(tokens); });
}

oarlock_status oarlock_cache_read(const oarlock_cache* cache, const oarlock_view* keys,
                                  const oarlock_view* values) {
  return guarded("cache_read", [&](const Arguments& take) {
    take.given("cache", cache)->value.read(take.output("keys", keys), take.output("values", values));
  });
}

int64_t oarlock_cache_size(const oarlock_cache* cache) { return cache == nullptr ? -1 : cache->value.size(); }

int64_t oarlock_cache_start(const oarlock_cache* cache) {
  return cache == nullptr ? -1 : cache->value.start();
}

oarlock_status oarlock_cached_attention(const oarlock_view* q, const oarlock_cache* const* caches,
                                        size_t count, const oarlock_view* out,
                                        const oarlock_attention_options* options,
                                        const oarlock_context* context) {
  return guarded("cached_attention", [&](const Arguments& take) {
    const auto list = take.handles("caches", caches, count);
    if (count == 1)
      return attention(take.view("q", q), *list[0], take.output("out", out), attention_options(take, options),
                       on(context));
    attention(take.view("q", q), list, take.output("out", out), attention_options(take, options),
              on(context));
  });
}

oarlock_status oarlock_ragged_append(oarlock_cache* const* caches, size_t count, const oarlock_view* keys,
                                     const oarlock_view* values, oarlock_offsets offsets,
                                     const oarlock_context* context) {
  return guarded("ragged_append", [&](const Arguments& take) {
    ragged_append(take.handles("caches", caches, count), take.view("keys", keys), take.view("values", values),
                  take.offsets(offsets), on(context));
  });
}

oarlock_status oarlock_ragged_cached_attention(const oarlock_view* q, oarlock_offsets query_offsets,
                                               const oarlock_cache* const* caches, size_t count,
                                               const oarlock_view* out,
                                               const oarlock_attention_options* options,
                                               const oarlock_context* context) {
  return guarded("ragged_cached_attention", [&](const Arguments& take) {
    ragged_attention(take.view("q", q), take.offsets(query_offsets), take.handles("caches", caches, count),
                     take.output("out", out), attention_options(take, options), on(context));
  });
}
