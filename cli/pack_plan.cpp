#include "pack_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "display.hpp"
#include "oarlock/error.hpp"

namespace oarlock::cli {
namespace {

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
    if (!arguments.preset.empty()) usual_ = Storage::int4;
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

  struct Choice {
    Storage storage;
    /// Why it is not the usual one, if no pattern says so.
    const char* reason = nullptr;
  };

  Choice of(const ModelEntry& entry, const Vocabulary& vocabulary) const {
    for (std::size_t rule = patterns.size(); rule-- > 0;) {
      if (matches({patterns[rule]}, entry)) return {by_pattern_[rule]};
    }
    const bool is_lossless =
        usual_ == Storage::as_given || usual_ == Storage::exact || usual_ == Storage::f64;
    if (is_lossless) return {usual_};
    if (is_router(entry) && usual_ != Storage::f32) return {Storage::as_given, "Routers, not rounded"};
    if (!is_weight(entry) && !is_stack_of_experts(entry))
      return {Storage::as_given, "Neither matrices nor experts, and unchanged"};
    if (is_weight(entry) && !is_layer_weight(entry) && usual_ != Storage::f32)
      return {Storage::as_given, "Not known to be layers' weights, and not rounded"};
    // Four bits in GPT-2's tied embedding multiply its perplexity by 20. What has no more already, loses
    // none.
    if (traits_of(usual_).bits < 8 && vocabulary.is_embedding_or_output(entry) &&
        !(entry.layout && entry.layout->storage == usual_))
      return {Storage::int8, "Embeddings and output layers, in int8"};
    return {usual_};
  }

  bool any_has_groups() const { return has_groups(usual_) || std::ranges::any_of(by_pattern_, has_groups); }

  bool any_is(Storage storage) const {
    return usual_ == storage || std::ranges::count(by_pattern_, storage) > 0;
  }

  std::vector<std::string> patterns;

 private:
  std::vector<Storage> by_pattern_;
  Storage usual_ = Storage::as_given;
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
  const auto is_kept_part = [&](const ModelEntry& entry) {
    return !entry.scheme.empty() && matches(arguments.keep, entry);
  };
  if (std::ranges::any_of(plain.entries(), is_kept_part)) return plain;
  return load(arguments.model, {.import_quantized = true});
}

/// A packed weight, a stack or one in fp8 stays as it is unless a storage is asked for. So does one that
/// another program quantized to that very storage, unless it is to change in some other way.
bool is_as_asked(const ModelEntry& entry, Storage storage, const PackArguments& arguments) {
  if (storage == Storage::as_given) return !entry.dtype || entry.shape.size() != 2;
  const bool is_to_change = arguments.options.group_size != 0 || arguments.options.zero_points ||
                            !arguments.scale_type.empty() || !arguments.calibration.empty() ||
                            matches(arguments.transpose, entry);
  return entry.layout && entry.layout->storage == storage && !is_packed_in_file(entry) && !is_to_change;
}

bool can_be_packed(const ModelEntry& entry) {
  return is_weight(entry) || (is_float_tensor(entry) && entry.shape.size() == 3);
}

/// The calibration's name for each weight that it has: the weight's own, or its layer's.
std::map<std::string, std::string> calibration_names(const Model& calibration, const Model& source) {
  std::map<std::string, std::string> names;
  for (const ModelEntry& entry : calibration.entries()) {
    const std::string weight = source.contains(entry.name) ? entry.name : entry.name + ".weight";
    const bool is_known = source.contains(weight) && can_be_packed(source.entry(weight));
    if (is_known && names.emplace(weight, entry.name).second) continue;
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("{}: has {} '{}'{}", calibration.files().front(),
                    is_known ? "two matrices for" : "the matrix", printable(is_known ? weight : entry.name),
                    is_known ? "" : ", but the model has no matrix of that name"));
  }
  return names;
}

void refuse_to_replace(const Model& calibration, const std::string& output) {
  for (const std::string& file : calibration.files()) {
    if (std::error_code missing; std::filesystem::equivalent(file, output, missing))
      throw Error(ErrorCode::invalid_argument, output + ": holds the calibration; write to another file");
  }
}

}  // namespace

PackPlan::PackPlan(const PackArguments& arguments) {
  const Storages storages(arguments);
  const PackOptions for_groups = options_for_groups(arguments);
  source = source_of(arguments);
  if (!arguments.calibration.empty()) calibration = load(arguments.calibration);
  refuse_to_replace(calibration, arguments.output);
  const auto calibrated = calibration_names(calibration, source);
  vocabulary = Vocabulary(source);
  const auto is_chosen = [&](const ModelEntry& entry) {
    return can_be_packed(entry) && !matches(arguments.keep, entry) &&
           !is_as_asked(entry, storages.of(entry, vocabulary).storage, arguments);
  };
  check_patterns("--keep", arguments.keep, source, "tensor", [](const ModelEntry&) { return true; });
  check_patterns("--storage", storages.patterns, source, "weight", can_be_packed);
  check_patterns("--transpose", arguments.transpose, source, "weight that is to be packed", is_chosen);

  bool is_any_calibrated = false;
  for (const ModelEntry& entry : source.entries()) {
    const auto [storage, reason] = storages.of(entry, vocabulary);
    if (reason != nullptr && entry.shape.size() >= 2 && (is_weight(entry) || is_float_tensor(entry)) &&
        !matches(arguments.keep, entry))
      spared[reason].push_back(entry.name);
    if (!is_chosen(entry)) continue;
    // Where no storage has groups, the library says that their options are out of place.
    PackOptions options = has_groups(storage) || !storages.any_has_groups() ? for_groups : PackOptions{};
    options.storage = storage;
    // Only fp4 takes e8m0, and the other weights of an MXFP4 model have f16 scales.
    if (options.scale_type == ScaleType::e8m0 && storage != Storage::fp4 && storages.any_is(Storage::fp4))
      options.scale_type = ScaleType::f16;
    if (has_groups(storage) && calibrated.contains(entry.name))
      options.calibration = calibration.tensor(calibrated.at(entry.name));
    is_any_calibrated |= static_cast<bool>(options.calibration);
    requests[entry.name] = {options, matches(arguments.transpose, entry)};
  }
  if (!arguments.calibration.empty() && !is_any_calibrated) {
    throw Error(
        ErrorCode::invalid_argument,
        arguments.calibration + ": has no matrix under the name of a weight that is to be rounded in groups");
  }
}

}  // namespace oarlock::cli
