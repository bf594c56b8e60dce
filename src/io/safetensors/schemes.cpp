#include "io/safetensors/schemes.hpp"

#include <algorithm>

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

/// The first that fits a tensor holds.
constexpr auto schemes = std::to_array<Scheme>({
    {gptq_scheme, "qweight", "scales", {"qzeros", "g_idx", "scaled_zeros"}},
    {"NVFP4", "weight", "weight_scale_2", {"weight_scale"}},
    {fp8_scheme, "", "_scale_inv"},
    {fp8_scheme, "weight", "scale_weight"},
    {fp8_scheme, "weight", "scale"},
    {"compressed-tensors", "weight_packed", "weight_scale", {"weight_zero_point", "weight_g_idx"}},
    {"compressed-tensors", "", "_scale", {"_zero_point"}},
    {"bitsandbytes", "weight", "weight.absmax"},
    {"bitsandbytes", "weight", "SCB"},
    {"MLX", "weight", "scales", {"biases"}},
    {mxfp4_scheme, "blocks", "scales"},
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
    if (scheme.name == gptq_scheme) {
      layer.name = stem + "weight";
      if (layer.scales->shape.size() == 2 && layer.scales->shape[1] != values.shape[1])
        layer.scheme = awq_scheme;
    } else if (scheme.name == mxfp4_scheme) {
      layer.name =
          stem.ends_with('_') || stem.ends_with('.') ? stem.substr(0, stem.size() - 1) : stem + "weight";
    } else if (scheme.values == "weight_packed" && values.type_name == "U8" &&
               layer.scales->type_name == "U8") {
      layer.scheme = mxfp4_scheme;
      layer.name = stem + "weight";
    } else if (is_fp8 && layer.others[0] == nullptr) {
      layer.scheme = fp8_scheme;
    } else if (scheme.name == fp8_scheme) {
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

/// Another tensor of the layer, such as a rotation or a scale for its inputs, may change what it computes.
void check_other_tensors(const QuantizedLayer& layer, std::span<const ModelEntry> entries) {
  constexpr auto harmless = std::to_array<std::string_view>(
      {"input_scale", "input_scale_ub", "activation_scale", "output_scale", "k_scale", "v_scale"});
  if (!layer.name.ends_with(".weight")) return;
  const std::string stem = layer.name.substr(0, layer.name.rfind('.') + 1);
  for (auto entry = std::ranges::lower_bound(entries, stem, {}, &ModelEntry::name);
       entry != entries.end() && entry->name.starts_with(stem); ++entry) {
    const std::string_view own = std::string_view(entry->name).substr(stem.size());
    const bool is_of_layer = entry->scheme.empty() && own.find('.') == std::string_view::npos;
    if (is_of_layer && !own.ends_with("bias") && std::ranges::count(harmless, own) == 0)
      refuse_scheme("it comes with {}, whose meaning is not known", shown(entry->name));
  }
}

std::vector<Record> import_layer(const Model& model, const QuantizedLayer& layer,
                                 const QuantizationConfig& config) {
  if (!config.scheme.empty() && config.scheme != layer.scheme)
    refuse_scheme("its configuration says {}", config.scheme);
  check_other_tensors(layer, model.entries());
  if (layer.scheme == fp8_scheme) return import_fp8(model, layer, config);
  if (layer.scheme == mxfp4_scheme) return import_mxfp4(model, layer, config);
  return {(layer.scheme == gptq_scheme ? import_gptq : import_awq)(model, layer, config)};
}

/// Puts the model's path, and the layer if there is one, before whatever `work` objects to.
template <class Work>
auto importing(const Model& model, const QuantizedLayer* layer, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const std::string& path = state_in(model).path();
    if (layer == nullptr) fail(error.code(), "{}: {}", path, error.what());
    fail(error.code(), "{}: tensor {} is quantized as {}: {}", path, shown(layer->values->name),
         layer->scheme, error.what());
  }
}

/// Its values would pass for the weight's own.
bool lacks_its_scales(const ModelEntry& entry, const QuantizationConfig& config) {
  if (!entry.scheme.empty() || entry.layout || entry.shape.size() < 2) return false;
  const bool is_named_as_mxfp4 = entry.name.ends_with("blocks") || entry.name.ends_with("weight_packed");
  return entry.name.ends_with(".qweight") || (config.scheme == mxfp4_scheme && is_named_as_mxfp4) ||
         (config.scheme == fp8_scheme && entry.type_name.starts_with("F8_"));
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
  std::vector<QuantizedLayer> layers;
  for (const ModelEntry& entry : model.entries()) {
    const auto layer = layer_of(entry, model.entries());
    if (!layer) continue;
    if (std::ranges::count(std::array{fp8_scheme, gptq_scheme, awq_scheme, mxfp4_scheme}, layer->scheme) == 0)
      importing(model, &*layer, [] { refuse_scheme("only fp8, GPTQ, AWQ and MXFP4 can be imported"); });
    layers.push_back(*layer);
  }
  // A packed file keeps the configuration of the checkpoint that was imported to make it.
  const auto is_packed = [](const ModelEntry& entry) { return entry.layout.has_value(); };
  if (layers.empty() && std::ranges::any_of(model.entries(), is_packed)) return model;

  const ModelState& state = state_in(model);
  const Metadata& files = state.origin.config_files();
  const QuantizationConfig config =
      importing(model, nullptr, [&] { return parse_quantization_config(files); });
  for (const ModelEntry& entry : model.entries()) {
    if (lacks_its_scales(entry, config))
      refuse_scheme("{}: tensor {} is quantized, but has no scales under a known name", state.path(),
                    shown(entry.name));
  }
  if (layers.empty()) return model;

  std::vector<ModelState::Source> sources;
  for (const ModelEntry& entry : model.entries()) {
    if (entry.scheme.empty()) sources.push_back(state.source_of(entry));
  }
  for (const QuantizedLayer& layer : layers) {
    for (Record& record : importing(model, &layer, [&] { return import_layer(model, layer, config); }))
      sources.push_back({std::move(record), state.source_of(*layer.values).file});
  }
  return remade(state, std::move(sources));
}

}  // namespace oarlock::io
