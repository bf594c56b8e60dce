#include "convolution.hpp"
#include "oarlock/packed.hpp"
#include "pack_options.hpp"

namespace oarlock::python {
namespace {

StorageTraits traits_by_name(std::string_view storage) { return traits_of(storage_named(storage)); }

PackedWeight pack_weight(nb::handle weight, nb::handle choices) {
  const Input matrix(weight);
  const Packing packing(choices);
  const Unlocked unlocked;
  return pack(matrix, packing.options, current_context());
}

PackedWeight pack_integers(nb::handle values, nb::handle scales, nb::handle zero_points, nb::handle offsets,
                           nb::handle choices) {
  const std::array parts{Input(values), Input(scales), Input(zero_points), Input(offsets)};
  const Packing packing(choices);
  const Unlocked unlocked;
  return pack_quantized({parts[0], parts[1], parts[2], parts[3]}, packing.options, current_context());
}

void repack_weight(nb::handle weight, PackedWeight& packed) {
  const Input matrix(weight);
  const Unlocked unlocked;
  repack(matrix, packed, current_context());
}

ArrayObject unpack_weight(const PackedWeight& weight, nb::handle out) {
  Call call("to_dense", weight.place());
  call.output(out, weight.dtype(), unpacked_shape(weight));
  call.run([&](Call::Views views) { unpack(weight, views[0], current_context()); });
  return call.result();
}

ArrayObject gather_packed(const PackedWeight& table, nb::handle ids, nb::handle out) {
  Call call("gather_rows");
  const std::int64_t count = call.input(ids).length_from_end(1);
  call.output(out, table.dtype(), {count, table.layout().inputs});
  call.run([&](Call::Views views) { gather_rows(table, views[0], views[1], current_context()); });
  return call.result();
}

/// The arguments of `restore_weight`.
nb::typed<nb::tuple, nb::any, nb::ellipsis> weight_state(nb::handle self) {
  const auto& weight = nb::cast<const PackedWeight&>(self);
  const PackedLayout& layout = weight.layout();
  if (!weight.place().is_cpu() || layout.version != packed_layout_version)
    throw nb::type_error("cannot pickle a weight that is on a device or in a vendor's format");
  const ConstView bytes(weight.bytes().data(), DType::u8, {weight.bytes().size()});
  return nb::make_tuple(array_over(bytes, self, false), name_of(layout.storage), layout.outputs,
                        layout.inputs, layout.group_size, layout.has_zero_points, layout.version,
                        name_of(layout.scale_type), layout.has_offsets, numbers_of(layout.kernel));
}

PackedWeight restore_weight(nb::handle bytes, std::string_view storage, std::int64_t outputs,
                            std::int64_t inputs, std::int64_t group_size, bool has_zero_points, int version,
                            std::string_view scale_type, bool has_offsets, const KernelNumbers& kernel) {
  const Input given(bytes);
  const Unlocked unlocked;
  // A pickle's buffer may lie at any address.
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(given.data()) % 8 == 0 && given.is_contiguous();
  const Tensor moved = is_aligned ? Tensor() : Tensor::copy_of(given);
  const std::span memory((is_aligned ? given : moved.view()).data<std::uint8_t>(), given.size());
  const PackedLayout layout{storage_named(storage),
                            outputs,
                            inputs,
                            group_size,
                            has_zero_points,
                            version,
                            scale_type_named(scale_type),
                            has_offsets,
                            kernel_from(kernel)};
  return PackedWeight::borrow(std::as_bytes(memory), layout).clone();
}

}  // namespace

void bind_weights(nb::module_& module) {
  nb::class_<StorageTraits>(module, "StorageTraits")
      .def_ro("bits", &StorageTraits::bits)
      .def_ro("default_group", &StorageTraits::default_group)
      .def_ro("has_groups", &StorageTraits::has_groups);
  define(module, "traits_of", &traits_by_name, "storage");
  nb::class_<PackedWeight>(module, "Weight")
      .def_prop_ro(
          "shape",
          [](const PackedWeight& self) { return nb::typed<nb::tuple, int, int>(shape_tuple(self.shape())); })
      .def_prop_ro("dtype", [](const PackedWeight& self) { return DTypeObject(numpy_dtype(self.dtype())); })
      .def_prop_ro("storage", [](const PackedWeight& self) { return name_of(self.storage()); })
      .def_prop_ro("group_size", [](const PackedWeight& self) { return self.layout().group_size; })
      .def_prop_ro("kernel", [](const PackedWeight& self) { return numbers_of(self.layout().kernel); })
      .def_prop_ro("nbytes", [](const PackedWeight& self) { return self.bytes().size(); })
      .def_prop_ro("device", [](const PackedWeight& self) { return name_of(self.place()); })
      .def_prop_ro("is_read_only", &PackedWeight::is_read_only)
      .def("clone", &PackedWeight::clone, nb::call_guard<nb::gil_scoped_release>())
      .def("state", &weight_state);
  define(module, "pack", &pack_weight, "matrix", "packing");
  define(module, "pack_quantized", &pack_integers, "values", "scales", "zero_points", "offsets", "packing");
  define(module, "repack", &repack_weight, "matrix", "weight");
  define(module, "unpack", &unpack_weight, "weight", "out");
  define(module, "gather_packed", &gather_packed, "weight", "ids", "out");
  define(module, "restore_weight", &restore_weight, "bytes", "storage", "outputs", "inputs", "group_size",
         "has_zero_points", "version", "scale_type", "has_offsets", "kernel");
}

}  // namespace oarlock::python
