#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include <deque>

#include "bindings.hpp"
#include "oarlock/model.hpp"

namespace oarlock::python {
namespace {

std::string path_of(const nb::bytes& encoded) {
  std::string path(encoded.c_str(), encoded.size());
  if (path.find('\0') != std::string::npos) throw nb::value_error("the path holds a null byte");
  return path;
}

Model load_model(const nb::bytes& path, bool map, bool verify) {
  const std::string file = path_of(path);
  const Unlocked unlocked;
  return load(file, {map, verify});
}

std::vector<std::string_view> names_in(const Model& model) {
  std::vector<std::string_view> names;
  for (const ModelEntry& entry : model.entries()) names.emplace_back(entry.name);
  return names;
}

nb::object item_of(nb::handle self, std::string_view name) {
  const auto& model = nb::cast<const Model&>(self);
  return model.entry(name).layout ? nb::cast(model.weight(name))
                                  : array_over(model.tensor(name), self, false);
}

void save_model(const nb::bytes& path, const nb::dict& items, const Metadata& metadata) {
  const std::string file = path_of(path);
  std::deque<Input> tensors;
  std::vector<SaveItem> saved;
  for (const auto [name, item] : items) {
    if (nb::isinstance<PackedWeight>(item)) {
      saved.emplace_back(nb::cast<std::string>(name), nb::cast<const PackedWeight&>(item));
    } else {
      saved.emplace_back(nb::cast<std::string>(name), tensors.emplace_back(item));
    }
  }
  const Unlocked unlocked;
  save(file, saved, metadata);
}

/// Each matrix's storage, group size and whether it is transposed.
using Plan = std::map<std::string, std::tuple<std::string, std::int64_t, bool>>;

std::map<std::string, double> pack_matrices(const Model& source, const nb::bytes& path, const Plan& plan) {
  const std::string file = path_of(path);
  std::map<std::string, PackRequest> requests;
  for (const auto& [name, choices] : plan) {
    const auto& [storage, group_size, transpose] = choices;
    requests[name] = {{storage_named(storage), group_size}, transpose};
  }
  std::map<std::string, double> errors;
  const auto note = [&](const PackProgress& done) {
    if (done.layout) errors[std::string(done.name)] = done.relative_error;
    stop_if_interrupted();
  };
  const Unlocked unlocked;
  pack_model(source, file, requests, note, current_context());
  return errors;
}

}  // namespace

void bind_models(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("names", &names_in)
      .def("item", &item_of)
      .def("metadata", &Model::metadata);
  define(module, "load", &load_model);
  define(module, "save", &save_model);
  define(module, "pack_model", &pack_matrices);
}

}  // namespace oarlock::python
