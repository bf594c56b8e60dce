#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include <deque>

#include "bindings.hpp"
#include "oarlock/model.hpp"
#include "pack_options.hpp"

namespace oarlock::python {
namespace {

std::string path_of(const nb::bytes& encoded) {
  std::string path(encoded.c_str(), encoded.size());
  if (path.find('\0') != std::string::npos) throw nb::value_error("the path holds a null byte");
  return path;
}

Model load_model(const nb::bytes& path, std::optional<bool> map, bool verify, bool import_quantized) {
  const std::string file = path_of(path);
  const Unlocked unlocked;
  return load(file, {map, verify, import_quantized});
}

std::vector<std::string_view> names_in(const Model& model) {
  std::vector<std::string_view> names;
  for (const ModelEntry& entry : model.entries()) names.emplace_back(entry.name);
  return names;
}

template <class Work>
auto without_gil(const Work& work) {
  const Unlocked unlocked;
  return work();
}

nb::object float8_array(nb::handle model, const ModelEntry& entry, const char* dtype_name) {
  const ConstView codes(without_gil([&] { return entry.bytes.data(); }), DType::u8, Dims(entry.shape));
  return array_over(codes, model, false).attr("view")(nb::module_::import_("ml_dtypes").attr(dtype_name));
}

nb::typed<nb::object, std::variant<PackedWeight, NumpyArray>> item_of(nb::handle self,
                                                                      std::string_view name) {
  const auto& model = nb::cast<const Model&>(self);
  const ModelEntry& entry = model.entry(name);
  if (entry.layout) return nb::cast(without_gil([&] { return model.weight(name); }));
  const std::map<std::string_view, const char*> float8_names{{"F8_E4M3", "float8_e4m3fn"},
                                                             {"F8_E4M3FNUZ", "float8_e4m3fnuz"},
                                                             {"F8_E5M2", "float8_e5m2"},
                                                             {"F8_E5M2FNUZ", "float8_e5m2fnuz"},
                                                             {"F8_E8M0", "float8_e8m0fnu"}};
  if (const auto float8 = float8_names.find(entry.type_name); float8 != float8_names.end())
    return float8_array(self, entry, float8->second);
  // The array holds its own memory, and so not the file or the model's other tensors.
  std::shared_ptr<const void> memory;
  const ConstView tensor = without_gil([&] { return model.tensor(name, memory); });
  return array_over(tensor, owner_of(new std::shared_ptr<const void>(std::move(memory))), false);
}

std::vector<PackedWeight> stack_of(const Model& model, std::string_view name) {
  return without_gil([&] { return model.stack(name); });
}

ArrayObject copy_of_item(const Model& model, std::string_view name) {
  auto* values = new Tensor(without_gil([&] { return model.read(name); }));
  return array_over(values->view(), owner_of(values), true);
}

/// Empty for a plain tensor.
std::optional<std::string_view> storage_of(const Model& model, std::string_view name) {
  const std::optional<PackedLayout>& layout = model.entry(name).layout;
  return layout ? std::optional(name_of(layout->storage)) : std::nullopt;
}

std::vector<nb::bytes> files_of(const Model& model) {
  std::vector<nb::bytes> files;
  for (const std::string& file : model.files()) files.emplace_back(file.data(), file.size());
  return files;
}

void save_model(const nb::bytes& path, const DictByName& items, const Metadata& metadata) {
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

/// The plan has each matrix's `Packing`, and whether it is transposed.
std::map<std::string, double> pack_matrices(const Model& source, const nb::bytes& path,
                                            const DictByName& plan) {
  const std::string file = path_of(path);
  std::deque<Packing> packings;
  std::map<std::string, PackRequest> requests;
  for (const auto [name, choices] : plan)
    requests[nb::cast<std::string>(name)] = {packings.emplace_back(choices[0]).options,
                                             nb::cast<bool>(choices[1])};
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
      .def("item", &item_of, "name"_a)
      .def("stack", &stack_of, "name"_a)
      .def("read", &copy_of_item, "name"_a)
      .def("storage", &storage_of, "name"_a)
      .def("files", &files_of)
      .def("metadata", &Model::metadata);
  define(module, "load", &load_model, "path", "map", "verify", "import_quantized");
  define(module, "save", &save_model, "path", "items", "metadata");
  define(module, "pack_model", &pack_matrices, "source", "path", "plan");
}

}  // namespace oarlock::python
