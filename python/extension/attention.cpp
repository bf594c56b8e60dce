#include "oarlock/attention.hpp"

#include "products.hpp"

namespace oarlock::python {
namespace {

using Scale = std::optional<double>;
using Window = std::optional<std::int64_t>;

Dims with_last(const Array& array, std::int64_t length) {
  Dims shape(array.sizes());
  if (array.rank > 0) shape[array.rank - 1] = length;
  return shape;
}

ArrayObject run_attention(nb::handle q, nb::handle k, nb::handle v, bool causal, Scale scale, nb::handle mask,
                          Window window, nb::handle out) {
  Call call("attention");
  const Array& queries = call.input(q);
  call.input(k);
  const Array& values = call.input(v);
  call.optional_input(mask);
  call.output(out, queries.dtype, with_last(queries, values.length_from_end(1)));
  call.run([&](Views views) {
    attention(views[0], views[1], views[2], views[4], {causal, scale, views[3], window}, current_context());
  });
  return call.result();
}

/// On one cache, or on a list with one for each sequence.
template <class Caches>
ArrayObject run_cached_attention(nb::handle q, const Caches& caches, bool causal, Scale scale,
                                 nb::handle mask, Window window, nb::handle out) {
  Call call("attention");
  const Array& queries = call.input(q);
  call.optional_input(mask);
  call.output(out, queries.dtype, Dims(queries.sizes()));
  call.run([&](Views views) {
    attention(views[0], caches, views[2], {causal, scale, views[1], window}, current_context());
  });
  return call.result();
}

ArrayObject run_ragged_attention(nb::handle q, nb::handle query_offsets, nb::handle k, nb::handle v,
                                 nb::handle key_offsets, bool causal, Scale scale, Window window,
                                 nb::handle out) {
  const auto query_starts = offsets_from(query_offsets), key_starts = offsets_from(key_offsets);
  Call call("ragged_attention");
  const Array& queries = call.input(q);
  call.input(k);
  const Array& values = call.input(v);
  call.output(out, queries.dtype, with_last(queries, values.length_from_end(1)));
  call.run([&](Views views) {
    ragged_attention(views[0], query_starts, views[1], views[2], key_starts, views[3],
                     {causal, scale, {}, window}, current_context());
  });
  return call.result();
}

ArrayPair read(const KeyValueCache& cache) {
  const std::array shape{cache.heads(), cache.size(), cache.head_size()};
  const nb::object keys = new_array(DType::f32, shape, Place::cpu());
  const nb::object values = new_array(DType::f32, shape, Place::cpu());
  cache.read(view_of(keys), view_of(values));
  return nb::make_tuple(keys, values);
}

}  // namespace

void bind_attention(nb::module_& module) {
  nb::class_<KeyValueCache>(module, "Cache")
      .def(
          "__init__",
          [](KeyValueCache* cache, std::int64_t heads, std::int64_t head_size, std::int64_t capacity,
             std::string_view storage) {
            new (cache) KeyValueCache(heads, head_size, capacity, storage_named(storage));
          },
          "heads"_a, "head_size"_a, "capacity"_a, "storage"_a)
      .def_prop_ro("heads", &KeyValueCache::heads)
      .def_prop_ro("head_size", &KeyValueCache::head_size)
      .def_prop_ro("capacity", &KeyValueCache::capacity)
      .def_prop_ro("size", &KeyValueCache::size)
      .def_prop_ro("storage", [](const KeyValueCache& cache) { return name_of(cache.storage()); })
      // The GIL stays held, so that two threads cannot both find room for their tokens.
      .def(
          "append",
          [](KeyValueCache& cache, nb::handle keys, nb::handle values) {
            cache.append(Input(keys), Input(values), current_context());
          },
          "keys"_a, "values"_a)
      .def("truncate", &KeyValueCache::truncate, "tokens"_a)
      .def("clone", &KeyValueCache::clone)
      .def("read", &read);
  define(module, "attention", &run_attention, "q", "k", "v", "causal", "scale", "mask", "window", "out");
  define(module, "attention_on_cache", &run_cached_attention<KeyValueCache>, "q", "cache", "causal", "scale",
         "mask", "window", "out");
  define(module, "attention_on_caches", &run_cached_attention<std::vector<const KeyValueCache*>>, "q",
         "caches", "causal", "scale", "mask", "window", "out");
  define(module, "ragged_attention", &run_ragged_attention, "q", "query_offsets", "k", "v", "key_offsets",
         "causal", "scale", "window", "out");
}

}  // namespace oarlock::python
