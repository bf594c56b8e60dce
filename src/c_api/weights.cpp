#include "c_api/arguments.hpp"
#include "oarlock/gguf.hpp"
#include "oarlock/packed.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

oarlock_layout for_c(const PackedLayout& layout) {
  return {static_cast<int64_t>(layout.storage),
          layout.outputs,
          layout.inputs,
          layout.group_size,
          layout.has_zero_points,
          layout.version,
          number_in_c(layout.scale_type),
          layout.has_offsets,
          {layout.kernel.shape[0], layout.kernel.shape[1], layout.kernel.shape[2]},
          layout.kernel.groups,
          layout.kernel.is_transposed,
          {}};
}

/// A layout is stored with its weight's bytes, and those from release 0.2 have C++'s numbers.
ScaleType stored_scale_type(const Arguments& take, int64_t value) {
  return value == 1 || value == 2 ? static_cast<ScaleType>(value) : take.scale_type(value);
}

PackedLayout layout_from(const Arguments& take, const oarlock_layout* theirs) {
  const oarlock_layout& given = *take.given("the layout", theirs);
  if (given.version != packed_layout_version ||
      std::ranges::count(given.reserved, 0) != std::ssize(given.reserved))
    fail(ErrorCode::unsupported, "packed weight: the layout is not one that this release reads");
  return {take.storage(given.storage),
          given.outputs,
          given.inputs,
          given.group_size,
          given.has_zero_points != 0,
          packed_layout_version,
          stored_scale_type(take, given.scale_type),
          given.has_offsets != 0,
          {std::to_array(given.kernel), given.groups, given.is_transposed != 0}};
}

}  // namespace

oarlock_status oarlock_pack(const oarlock_view* values, const oarlock_pack_options* options,
                            const oarlock_context* context, oarlock_weight** weight) {
  return guarded("pack", [&](const Arguments& take) {
    oarlock_weight*& result = take.result("the result", weight);
    result = new oarlock_weight{pack(take.view("values", values), take.pack_options(options), on(context))};
  });
}

oarlock_status oarlock_pack_quantized(const oarlock_view* values, const oarlock_view* scales,
                                      const oarlock_view* zero_points, const oarlock_view* offsets,
                                      const oarlock_view* scale_factors, const oarlock_view* offset_factors,
                                      const oarlock_pack_options* options, const oarlock_context* context,
                                      oarlock_weight** weight) {
  return guarded("pack_quantized", [&](const Arguments& take) {
    oarlock_weight*& result = take.result("the result", weight);
    const QuantizedWeight parts{take.view("values", values),
                                take.view("scales", scales),
                                take.optional_view("zero_points", zero_points),
                                take.optional_view("offsets", offsets),
                                take.optional_view("scale_factors", scale_factors),
                                take.optional_view("offset_factors", offset_factors)};
    result = new oarlock_weight{pack_quantized(parts, take.pack_options(options), on(context))};
  });
}

void oarlock_weight_free(oarlock_weight* weight) { delete weight; }

int64_t oarlock_weight_outputs(const oarlock_weight* weight) {
  return weight == nullptr ? -1 : weight->value.layout().outputs;
}

int64_t oarlock_weight_inputs(const oarlock_weight* weight) {
  return weight == nullptr ? -1 : weight->value.layout().inputs;
}

int32_t oarlock_weight_storage(const oarlock_weight* weight) {
  return weight == nullptr ? -1 : static_cast<int32_t>(weight->value.storage());
}

oarlock_status oarlock_unpack(const oarlock_weight* weight, const oarlock_view* out,
                              const oarlock_context* context) {
  return guarded("unpack", [&](const Arguments& take) {
    unpack(take.given("the weight", weight)->value, take.output("out", out), on(context));
  });
}

oarlock_status oarlock_gather_rows(const oarlock_weight* table, const oarlock_view* ids,
                                   const oarlock_view* out, const oarlock_context* context) {
  return guarded("gather_rows", [&](const Arguments& take) {
    gather_rows(take.given("the table", table)->value, take.view("ids", ids), take.output("out", out),
                on(context));
  });
}

oarlock_status oarlock_packed_layout(const oarlock_view* values, const oarlock_pack_options* options,
                                     const oarlock_context* context, oarlock_layout* layout) {
  return guarded("packed_layout", [&](const Arguments& take) {
    *take.given("layout", layout) =
        for_c(packed_layout(take.view("values", values), take.pack_options(options), on(context)));
  });
}

oarlock_status oarlock_traits_of(int64_t storage, oarlock_storage_traits* traits) {
  return guarded("traits_of", [&](const Arguments& take) {
    const StorageTraits found = traits_of(take.storage(storage));
    *take.given("traits", traits) = {.bits = found.bits,
                                     .is_integer = found.is_integer,
                                     .has_groups = found.has_groups,
                                     .arithmetic = number_in_c(found.arithmetic),
                                     .file_version = found.file_version,
                                     .default_group = found.default_group,
                                     .reserved = {}};
  });
}

oarlock_status oarlock_packed_size(const oarlock_layout* layout, size_t* bytes) {
  return guarded("packed_size", [&](const Arguments& take) {
    *take.given("bytes", bytes) = packed_size(layout_from(take, layout));
  });
}

oarlock_status oarlock_weight_layout(const oarlock_weight* weight, oarlock_layout* layout) {
  return guarded("weight_layout", [&](const Arguments& take) {
    *take.given("layout", layout) = for_c(take.given("weight", weight)->value.layout());
  });
}

oarlock_status oarlock_weight_bytes(const oarlock_weight* weight, const void** data, size_t* bytes) {
  return guarded("weight_bytes", [&](const Arguments& take) {
    size_t& size = *take.given("bytes", bytes);
    *take.given("data", data) = take.given("weight", weight)->value.bytes().data();
    size = weight->value.bytes().size();
  });
}

oarlock_status oarlock_pack_into(const oarlock_view* values, void* memory, size_t bytes,
                                 const oarlock_pack_options* options, const oarlock_context* context,
                                 oarlock_weight** weight) {
  return guarded("pack_into", [&](const Arguments& take) {
    auto*& result = take.result("the result", weight);
    result =
        new oarlock_weight{pack_into(take.view("values", values), {static_cast<std::byte*>(memory), bytes},
                                     take.pack_options(options), on(context))};
  });
}

oarlock_status oarlock_weight_borrow(const void* memory, size_t bytes, const oarlock_layout* layout,
                                     oarlock_weight** weight) {
  return guarded("weight_borrow", [&](const Arguments& take) {
    auto*& result = take.result("the result", weight);
    result = new oarlock_weight{
        PackedWeight::borrow({static_cast<const std::byte*>(memory), bytes}, layout_from(take, layout))};
  });
}

oarlock_status oarlock_weight_clone(const oarlock_weight* weight, oarlock_weight** copy) {
  return guarded("weight_clone", [&](const Arguments& take) {
    auto*& result = take.result("the result", copy);
    result = new oarlock_weight{take.given("weight", weight)->value.clone()};
  });
}

oarlock_status oarlock_repack(const oarlock_view* values, oarlock_weight* weight,
                              const oarlock_context* context) {
  return guarded("repack", [&](const Arguments& take) {
    repack(take.view("values", values), take.given("weight", weight)->value, on(context));
  });
}

oarlock_status oarlock_unpack_quantized(const oarlock_weight* weight, const oarlock_view* values,
                                        const oarlock_view* scales, const oarlock_view* zero_points,
                                        const oarlock_view* offsets, const oarlock_context* context) {
  return guarded("unpack_quantized", [&](const Arguments& take) {
    unpack_quantized(
        take.given("weight", weight)->value,
        {take.optional_output("values", values), take.optional_output("scales", scales),
         take.optional_output("zero_points", zero_points), take.optional_output("offsets", offsets)},
        on(context));
  });
}

oarlock_status oarlock_gguf_layout(uint32_t type, int64_t outputs, int64_t inputs, oarlock_layout* layout) {
  return guarded("gguf_layout", [&](const Arguments& take) {
    const std::optional<PackedLayout> found = gguf_layout({type, outputs, inputs});
    if (!found) fail(ErrorCode::unsupported, "gguf_layout: type {} makes no weight", type);
    *take.given("layout", layout) = for_c(*found);
  });
}

oarlock_status oarlock_pack_gguf(uint32_t type, int64_t outputs, int64_t inputs, const void* rows,
                                 size_t rows_bytes, void* memory, size_t memory_bytes,
                                 const oarlock_context* context, oarlock_weight** weight) {
  return guarded("pack_gguf", [&](const Arguments& take) {
    auto*& result = take.result("the result", weight);
    result = new oarlock_weight{pack_gguf({type, outputs, inputs},
                                          {static_cast<const std::byte*>(rows), rows_bytes},
                                          {static_cast<std::byte*>(memory), memory_bytes}, on(context))};
  });
}

oarlock_status oarlock_unpack_gguf(const oarlock_weight* weight, uint32_t type, void* rows, size_t rows_bytes,
                                   const oarlock_context* context) {
  return guarded("unpack_gguf", [&](const Arguments& take) {
    unpack_gguf(take.given("the weight", weight)->value, type, {static_cast<std::byte*>(rows), rows_bytes},
                on(context));
  });
}
