#include "oarlock/attention.hpp"

#include <nanobind/stl/tuple.h>

#include "products.hpp"

namespace oarlock::python {
namespace {

using Length = std::optional<std::int64_t>;
using Number = std::optional<double>;
using Caches = std::vector<const KeyValueCache*>;
/// causal, scale, window, softcap and arithmetic; then the mask, the sinks and the slopes.
using Options =
    std::tuple<bool, Number, Length, Number, std::string_view, nb::object, nb::object, nb::object>;

/// Takes the last operands of a call, and runs `attend(inputs, out, options)`.
template <class Attend>
ArrayObject run_with(Call& call, const Options& given, std::int64_t value_size, nb::handle out,
                     const Attend& attend) {
  const auto& [causal, scale, window, softcap, arithmetic, mask, sinks, slopes] = given;
  AttentionOptions options{.causal = causal,
                           .scale = scale,
                           .window = window,
                           .softcap = softcap,
                           .arithmetic = arithmetic_named(arithmetic)};
  const auto first = static_cast<std::size_t>(call.operand_count());
  call.optional_input(mask);
  call.optional_input(sinks);
  call.optional_input(slopes);
  const Array& queries = call.operand(0);
  Dims shape(queries.sizes());
  if (queries.rank > 0) shape[queries.rank - 1] = value_size;
  call.output(out, queries.dtype, shape);
  call.run([&](Views views) {
    options.mask = views[first];
    options.sinks = views[first + 1];
    options.alibi_slopes = views[first + 2];
    attend(views, views[first + 3], options);
  });
  return call.result();
}

/// Clones, whose pages another thread cannot free while the GIL is released.
class Snapshots {
 public:
  explicit Snapshots(const Caches& caches) {
    clones_.reserve(caches.size());
    for (const KeyValueCache* cache : caches) list.push_back(&clones_.emplace_back(cache->clone()));
  }

  Caches list;

 private:
  std::vector<KeyValueCache> clones_;
};

std::int64_t value_size_for(const Array& queries, const Caches& caches) {
  return caches.empty() ? queries.length_from_end(1) : caches[0]->value_size();
}

ArrayObject run_attention(nb::handle q, nb::handle k, nb::handle v, const Options& given, nb::handle out) {
  Call call("attention");
  call.input(q);
  call.input(k);
  return run_with(call, given, call.input(v).length_from_end(1), out,
                  [](Views in, const View& result, const auto& options) {
                    attention(in[0], in[1], in[2], result, options, current_context());
                  });
}

ArrayObject run_on_cache(nb::handle q, const KeyValueCache& cache, const Options& given, nb::handle out) {
  Call call("attention");
  call.input(q);
  const KeyValueCache snapshot = cache.clone();
  return run_with(call, given, cache.value_size(), out,
                  [&](Views in, const View& result, const auto& options) {
                    attention(in[0], snapshot, result, options, current_context());
                  });
}

ArrayObject run_on_caches(nb::handle q, const Caches& caches, const Options& given, nb::handle out) {
  Call call("attention");
  const Snapshots snapshots(caches);
  return run_with(call, given, value_size_for(call.input(q), caches), out,
                  [&](Views in, const View& result, const auto& options) {
                    attention(in[0], snapshots.list, result, options, current_context());
                  });
}

ArrayObject run_ragged(nb::handle q, nb::handle query_offsets, nb::handle k, nb::handle v,
                       nb::handle key_offsets, const Options& given, nb::handle out) {
  const auto query_starts = offsets_from(query_offsets), key_starts = offsets_from(key_offsets);
  Call call("ragged_attention");
  call.input(q);
  call.input(k);
  return run_with(call, given, call.input(v).length_from_end(1), out,
                  [&](Views in, const View& result, const auto& options) {
                    ragged_attention(in[0], query_starts, in[1], in[2], key_starts, result, options,
                                     current_context());
                  });
}

ArrayObject run_ragged_on_caches(nb::handle q, nb::handle offsets, const Caches& caches, const Options& given,
                                 nb::handle out) {
  const auto starts = offsets_from(offsets);
  Call call("ragged_attention");
  const Snapshots snapshots(caches);
  return run_with(call, given, value_size_for(call.input(q), caches), out,
                  [&](Views in, const View& result, const auto& options) {
                    ragged_attention(in[0], starts, snapshots.list, result, options, current_context());
                  });
}

/// Appending holds the GIL, so that two threads cannot both find room for their tokens.
void append(KeyValueCache& cache, nb::handle keys, nb::handle values) {
  cache.append(Input(keys), Input(values), current_context());
}

void append_to_each(const std::vector<KeyValueCache*>& caches, nb::handle keys, nb::handle values,
                    nb::handle offsets) {
  ragged_append(caches, Input(keys), Input(values), offsets_from(offsets), current_context());
}

ArrayPair read(const KeyValueCache& cache) {
  const auto rows_of_size = [&](std::int64_t size) {
    return new_array(DType::f32, std::array{cache.heads(), cache.size() - cache.start(), size}, Place::cpu());
  };
  const nb::object keys = rows_of_size(cache.head_size()), values = rows_of_size(cache.value_size());
  cache.read(view_of(keys), view_of(values));
  return nb::make_tuple(keys, values);
}

}  // namespace

void bind_attention(nb::module_& module) {
  nb::class_<KeyValueCache>(module, "Cache")
      .def(
          "__init__",
          [](KeyValueCache* cache, std::int64_t heads, std::int64_t head_size, std::int64_t capacity,
             std::string_view storage, Length value_size, Length window, std::int64_t start) {
            new (cache) KeyValueCache(heads, head_size, capacity, storage_named(storage),
                                      {.value_size = value_size, .window = window, .start = start});
          },
          "heads"_a, "head_size"_a, "capacity"_a, "storage"_a, "value_size"_a.none(), "window"_a.none(),
          "start"_a)
      .def_prop_ro("heads", &KeyValueCache::heads)
      .def_prop_ro("head_size", &KeyValueCache::head_size)
      .def_prop_ro("value_size", &KeyValueCache::value_size)
      .def_prop_ro("capacity", &KeyValueCache::capacity)
      .def_prop_ro("window", &KeyValueCache::window)
      .def_prop_ro("start", &KeyValueCache::start)
      .def_prop_ro("size", &KeyValueCache::size)
      .def_prop_ro("storage", [](const KeyValueCache& cache) { return name_of(cache.storage()); })
      .def("append", &append, "keys"_a, "values"_a)
      .def("truncate", &KeyValueCache::truncate, "tokens"_a)
      .def("clone", &KeyValueCache::clone)
      .def("read", &read);
  define(module, "ragged_append", &append_to_each, "caches", "keys", "values", "offsets");
  define(module, "attention", &run_attention, "q", "k", "v", "options", "out");
  define(module, "attention_on_cache", &run_on_cache, "q", "cache", "options", "out");
  define(module, "attention_on_caches", &run_on_caches, "q", "caches", "options", "out");
  define(module, "ragged_attention", &run_ragged, "q", "query_offsets", "k", "v", "key_offsets", "options",
         "out");
  define(module, "ragged_attention_on_caches", &run_ragged_on_caches, "q", "offsets", "caches", "options",
         "out");
}

}  // namespace oarlock::python
