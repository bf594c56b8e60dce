#include "io/safetensors/schemes.hpp"

#include <algorithm>
#include <filesystem>

#include "io/model_state.hpp"
#include "io/safetensors/importers.hpp"

namespace oarlock::io {
namespace {

/// A scheme is known by the endings of two names that share a stem: that of a tensor of integers or fp8, and
/// that of its scales.
struct Scheme {
  std::string_view name;
  std::string_view values;
  std::string_view scales;
  std::array<std::string_view, 3> others = {};
};

constexpr std::string_view fp8 = "fp8", gptq = "GPTQ", awq = "AWQ";

/// The first that fits a tensor holds.
constexpr auto schemes = std::to_array<Scheme>({
    {gptq, "qweight", "scales", {"qzeros", "g_idx", "scaled_zeros"}},
    {"NVFP4", "weight", "weight_scale_2", {"weight_scale"}},
    {fp8, "", "_scale_inv"},
    {fp8, "weight", "scale_weight"},
    {fp8, "weight", "scale"},
    {"compressed-tensors", "weight_packed", "weight_scale", {"weight_zero_point", "weight_g_idx"}},
    {"compressed-tensors", "", "_scale", {"_zero_point"}},
    {"bitsandbytes", "weight", "weight.absmax"},
    {"bitsandbytes", "weight", "SCB"},
    {"MLX", "weight", "scales", {"biases"}},
    {"MXFP4", "blocks", "scales"},
    {"HQQ", "W_q", "scale", {"zero"}},
    {"EXL2", "q_weight", "q_scale"},
    {"AQLM", "codes", "codebooks", {"scales"}},
    {"Marlin", "B", "s"},
    {"Quanto", "_data", "_scale", {"_shift"}},
});

std::optional<QuantizedLayer> layer_of(const ModelEntry& values, std::span<const ModelEntry> entries) {
  const bool is_fp8 = values.type_name.starts_with("F8_");
  if (values.layout || values.shape.size() < 2 ||
      !(is_fp8 || values.type_name[0] == 'I' || values.type_name[0] == 'U'))
    return {};
  for (const Scheme& scheme : schemes) {
    if (!values.name.ends_with(scheme.values)) continue;
    const std::string stem = values.name.substr(0, values.name.size() - scheme.values.size());
    const auto part = [&](std::string_view ending) {
      return ending.empty() ? nullptr : find_entry(entries, stem + std::string(ending));
    };
    QuantizedLayer layer{scheme.name, values.name, &values, part(scheme.scales), {}};
    if (layer.scales == nullptr) continue;
    std::ranges::transform(scheme.others, layer.others.begin(), part);
    if (scheme.name == gptq) {
      layer.name = stem + "weight";
      if (layer.scales->shape.size() == 2 && layer.scales->shape[1] != values.shape[1]) layer.scheme = awq;
    } else if (is_fp8 && layer.others[0] == nullptr) {
      layer.scheme = fp8;
    } else if (scheme.name == fp8) {
      layer.scheme = "integers with separate scales";
    }
    return layer;
  }
  return {};
}

std::vector<const ModelEntry*> parts_of(const QuantizedLayer& layer) {
  std::vector parts{layer.values, layer.scales};
  std::ranges::copy_if(layer.others, std::back_inserter(parts),
                       [](const ModelEntry* part) { return part != nullptr; });
  return parts;
}

QuantizationConfig config_beside(const std::string& path) {
  for (const char* name : {"quantize_config.json", "config.json"}) {
    const std::filesystem::path file = std::filesystem::path(path).replace_filename(name);
    if (std::error_code absent; std::filesystem::exists(file, absent))
      return parsed(map_file(file), parse_config);
  }
  return {};
}

Record import_layer(const Model& model, const QuantizedLayer& layer, const QuantizationConfig& config) {
  if (layer.scheme == fp8) return import_fp8(model, layer, config);
  if (layer.scheme == gptq) return import_gptq(model, layer, config);
  if (layer.scheme == awq) return import_awq(model, layer);
  refuse_scheme("only fp8, GPTQ and AWQ can be imported");
}

}  // namespace

void mark_schemes(std::span<ModelEntry> entries) {
  for (const ModelEntry& entry : entries) {
    if (const auto layer = layer_of(entry, entries)) {
      for (const ModelEntry* part : parts_of(*layer)) entries[part - entries.data()].scheme = layer->scheme;
    }
  }
}

Model import_quantized(const Model& model) {
  if (std::ranges::all_of(model.entries(), &std::string_view::empty, &ModelEntry::scheme)) return model;
  const ModelState& state = *detail::ModelAccess::state(model);
  const QuantizationConfig config = config_beside(state.path);
  std::vector<ModelState::Source> sources;
  for (const ModelEntry& entry : model.entries()) {
    if (entry.scheme.empty()) sources.push_back(state.source_of(entry));
    const auto layer = layer_of(entry, model.entries());
    if (!layer) continue;
    try {
      sources.push_back({import_layer(model, *layer, config), state.source_of(entry).file});
    } catch (const Error& error) {
      fail(error.code(), "{}: tensor {} is quantized as {}: {}", state.path, shown(entry.name), layer->scheme,
           error.what());
    }
    for (const ModelEntry* part : parts_of(*layer)) state.check_data(*part);
  }
  return make_model(state.path, state.files, std::move(sources), state.metadata);
}

}  // namespace oarlock::io
