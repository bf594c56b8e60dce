#include "pack_plan.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "display.hpp"
#include "oarlock/error.hpp"

namespace oarlock::cli {
namespace {

bool matches(const std::vector<std::string>& patterns, const ModelEntry& entry) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), entry.name.c_str(), 0) == 0;
  });
}

/// A pattern with a slip in it would give a file that loads, and is wrong.
template <class Filter>
void check_patterns(const char* option, const std::vector<std::string>& patterns, const Model& model,
                    const char* noun, const Filter& counts) {
  for (const std::string& pattern : patterns) {
    const auto is_hit = [&](const ModelEntry& entry) { return counts(entry) && matches({pattern}, entry); };
    if (std::ranges::none_of(model.entries(), is_hit)) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("{} '{}' matches no {}; a pattern covers a whole name, as in '*.attn.*'",
                              option, pattern, noun));
    }
  }
}

/// The storages that were asked for. Of the patterns that match a name, the last holds.
class Storages {
 public:
  explicit Storages(const PackArguments& arguments) {
    if (!arguments.preset.empty()) {
      usual_ = Storage::int4;
      for_embeddings_ = Storage::int8;
    }
    for (const std::string& given : arguments.storages) {
      const std::size_t equals = given.rfind('=');
      const Storage storage = storage_named(given.substr(equals + 1));
      if (equals == std::string::npos) {
        usual_ = storage;
      } else {
        patterns.push_back(given.substr(0, equals));
        by_pattern_.push_back(storage);
      }
    }
  }

  Storage of(const ModelEntry& entry) const {
    for (std::size_t rule = patterns.size(); rule-- > 0;) {
      if (matches({patterns[rule]}, entry)) return by_pattern_[rule];
    }
    return for_embeddings_ && is_embedding_or_output(entry) ? *for_embeddings_ : usual_;
  }

  bool any_has_groups() const {
    return has_groups(usual_) || for_embeddings_ || std::ranges::any_of(by_pattern_, has_groups);
  }

  std::vector<std::string> patterns;

 private:
  std::vector<Storage> by_pattern_;
  Storage usual_ = Storage::as_given;
  std::optional<Storage> for_embeddings_;
};

PackOptions options_for_groups(const PackArguments& arguments) {
  PackOptions options = arguments.options;
  if (!arguments.preset.empty()) {
    if (options.group_size == 0) options.group_size = 32;
    options.scale_type = ScaleType::f16;
    options.search_scales = true;
  }
  if (!arguments.scale_type.empty()) options.scale_type = scale_type_named(arguments.scale_type);
  return options;
}

/// Keeping any part of a quantized layer asks for all such layers to be left as they are.
Model source_of(const PackArguments& arguments) {
  Model plain = load(arguments.model);
  const auto is_part = [](const ModelEntry& entry) { return !entry.scheme.empty(); };
  const auto is_kept_part = [&](const ModelEntry& entry) {
    return is_part(entry) && matches(arguments.keep, entry);
  };
  if (std::ranges::none_of(plain.entries(), is_part) || std::ranges::any_of(plain.entries(), is_kept_part))
    return plain;
  return load(arguments.model, {.import_quantized = true});
}

/// A packed weight, or one in fp8, stays as it is unless a storage is asked for. So does one that another
/// program quantized to that very storage, unless it is to change in some other way.
bool is_as_asked(const ModelEntry& entry, Storage storage, const PackArguments& arguments) {
  if (storage == Storage::as_given) return !entry.dtype;
  const bool is_to_change = arguments.options.group_size != 0 || arguments.options.zero_points ||
                            !arguments.scale_type.empty() || !arguments.calibration.empty() ||
                            matches(arguments.transpose, entry);
  return entry.layout && entry.layout->storage == storage && !is_packed_in_file(entry) && !is_to_change;
}

/// Under the weight's name, or its layer's.
ConstView calibration_for(const std::string& name, const Model& calibration) {
  const std::string layer = name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
  for (const std::string& key : {name, layer}) {
    if (calibration.contains(key)) return calibration.tensor(key);
  }
  return {};
}

}  // namespace

bool is_weight(const ModelEntry& entry) {
  const bool is_float = entry.dtype == DType::f64 || entry.dtype == DType::f32 ||
                        entry.dtype == DType::bf16 || entry.dtype == DType::f16 ||
                        entry.type_name.starts_with("F8_");
  return (entry.layout || is_float) && entry.shape.size() == 2 && !entry.bytes.empty() &&
         entry.scheme.empty();
}

bool is_embedding_or_output(const ModelEntry& entry) {
  return matches(
      {"*embed*", "*embd*", "*tok_emb*", "*wte.*", "*wpe.*", "shared.weight", "*lm_head*", "output.weight"},
      entry);
}

bool has_groups(Storage storage) {
  return storage == Storage::int8 || storage == Storage::int6 || storage == Storage::int4;
}

PackPlan::PackPlan(const PackArguments& arguments) {
  const Storages storages(arguments);
  const PackOptions for_groups = options_for_groups(arguments);
  source = source_of(arguments);
  if (!arguments.calibration.empty()) calibration = load(arguments.calibration);
  const auto is_chosen = [&](const ModelEntry& entry) {
    return is_weight(entry) && !matches(arguments.keep, entry) &&
           !is_as_asked(entry, storages.of(entry), arguments);
  };
  check_patterns("--keep", arguments.keep, source, "tensor", [](const ModelEntry&) { return true; });
  check_patterns("--storage", storages.patterns, source, "weight", is_weight);
  check_patterns("--transpose", arguments.transpose, source, "weight that is to be packed", is_chosen);

  bool is_any_calibrated = false;
  for (const ModelEntry& entry : source.entries()) {
    if (!is_chosen(entry)) continue;
    const Storage storage = storages.of(entry);
    // Where no storage has groups, the library says that their options are out of place.
    PackOptions options = has_groups(storage) || !storages.any_has_groups() ? for_groups : PackOptions{};
    options.storage = storage;
    if (has_groups(storage)) options.calibration = calibration_for(entry.name, calibration);
    is_any_calibrated |= static_cast<bool>(options.calibration);
    requests[entry.name] = {options, matches(arguments.transpose, entry)};
  }
  if (!arguments.calibration.empty() && !is_any_calibrated) {
    throw Error(ErrorCode::invalid_argument,
                arguments.calibration +
                    ": has no matrix under the name of a weight that is to be int8, int6 or int4");
  }
}

}  // namespace oarlock::cli
