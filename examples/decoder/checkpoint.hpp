#pragma once

#include <cmath>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numbers>
#include <oarlock/oarlock.hpp>
#include <stdexcept>
#include <string>
#include <vector>

using Index = std::int64_t;

/// A Llama-family model's settings and tensors, under GGUF's names or under those of transformers.
class Checkpoint {
 public:
  /// A weight that is not yet packed gets the storage that suits `arithmetic`.
  Checkpoint(const std::string& path, oarlock::Arithmetic arithmetic)
      : model_(oarlock::load(path, {.import_quantized = true})),
        is_gguf_(model_.metadata().contains("general.architecture")),
        arithmetic_(arithmetic) {
    if (!is_gguf_) config_ = read_config(path);
    architecture_ = is_gguf_ ? model_.metadata().at("general.architecture") : config_.value("model_type", "");
    if (architecture_ != "llama" && architecture_ != "qwen2")
      throw std::runtime_error("the architecture is '" + architecture_ +
                               "', but only llama and qwen2 are known");
    if (config_.value("use_sliding_window", false) || config_.value("hidden_act", "silu") != "silu")
      throw std::runtime_error("a sliding window, or an activation other than silu, is not known");
  }

  /// Each of these takes GGUF's name, and then that of transformers.
  double number(const std::string& gguf, const std::string& key, double otherwise = NAN) const {
    const auto found = model_.metadata().find(architecture_ + "." + gguf);
    if (found != model_.metadata().end()) return nlohmann::json::parse(found->second).get<double>();
    if (config_.contains(key) && config_[key].is_number()) return config_[key].get<double>();
    if (std::isnan(otherwise)) throw std::runtime_error("the model does not give its " + key);
    return otherwise;
  }

  Index size(const std::string& gguf, const std::string& key, double otherwise = NAN) const {
    const double value = number(gguf, key, otherwise);
    if (!(value >= 1 && value < 0x1p31)) throw std::runtime_error("the model's " + key + " is out of range");
    return static_cast<Index>(value);
  }

  bool has(const std::string& gguf, const std::string& name) const {
    return model_.contains(is_gguf_ ? gguf : name);
  }

  /// In f32. Empty if there is none.
  oarlock::Tensor vector(const std::string& gguf, const std::string& name) const {
    if (!has(gguf, name)) return {};
    const oarlock::Tensor stored = model_.read(is_gguf_ ? gguf : name);
    oarlock::Tensor widened(oarlock::DType::f32, stored.shape());
    copy(stored, widened);
    return widened;
  }

  oarlock::PackedWeight weight(const std::string& gguf, const std::string& name) const {
    using oarlock::Arithmetic, oarlock::Storage;
    const oarlock::ModelEntry& entry = model_.entry(is_gguf_ ? gguf : name);
    const bool is_quantized = entry.layout && entry.layout->storage >= Storage::int8;
    if (is_quantized || (entry.layout && arithmetic_ == Arithmetic::full)) return model_.weight(entry.name);
    const Storage storage =
        arithmetic_ == Arithmetic::full ? Storage::exact : oarlock::storage_named(name_of(arithmetic_));
    return pack(model_.read(entry.name), {storage, storage == Storage::int8 ? 32 : 0});
  }

  /// GGUF's converter reorders the rows of a Llama's q and k, which makes rotary pairs neighbours.
  bool interleaves_pairs() const { return is_gguf_ && architecture_ == "llama"; }

  /// Through Oarlock's `log` and `exp`, whose bits do not depend on the C library.
  std::vector<double> rotary_frequencies(Index head_size) const {
    std::vector<double> frequencies(
        static_cast<std::size_t>(size("rope.dimension_count", "rotary_dim", head_size) / 2));
    std::vector<double> base{number("rope.freq_base", "rope_theta", 10000)};
    log(oarlock::view(base), oarlock::view(base));
    for (std::size_t i = 0; i < frequencies.size(); ++i) frequencies[i] = -base[0] * i / frequencies.size();
    exp(oarlock::view(frequencies), oarlock::view(frequencies));
    for (double& frequency : frequencies) frequency = scaled(frequency);
    if (const oarlock::Tensor divisors = vector("rope_freqs.weight", "");
        divisors.size() == std::ssize(frequencies)) {
      for (std::size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= divisors.data<float>()[i];
    }
    return frequencies;
  }

 private:
  /// With the rotary settings, which have had three homes, at the top.
  nlohmann::json read_config(const std::filesystem::path& path) const {
    const auto kept = model_.metadata().find("config.json");
    const std::filesystem::path beside = (is_directory(path) ? path : path.parent_path()) / "config.json";
    if (kept == model_.metadata().end() && !exists(beside))
      throw std::runtime_error(beside.string() + " is missing");
    auto config = kept != model_.metadata().end() ? nlohmann::json::parse(kept->second)
                                                  : nlohmann::json::parse(std::ifstream(beside));
    for (const char* home : {"rope_scaling", "rope_parameters"}) {
      if (config.contains(home) && config[home].is_object()) config.update(nlohmann::json(config[home]));
    }
    return config;
  }

  double scaled(double frequency) const {
    const auto named = model_.metadata().find(architecture_ + ".rope.scaling.type");
    const std::string kind = named != model_.metadata().end()
                                 ? named->second
                                 : config_.value("rope_type", config_.value("type", "none"));
    if (kind == "none" || kind == "default") return frequency;
    if (kind != "linear" && kind != "llama3")
      throw std::runtime_error("the rotary scaling '" + kind + "' is not known");
    const double slowed = frequency / number("rope.scaling.factor", "factor");
    if (kind == "linear") return slowed;
    const double turns = number("", "original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
    const double low = number("", "low_freq_factor");
    const double share = std::clamp((turns - low) / (number("", "high_freq_factor") - low), 0.0, 1.0);
    return share * frequency + (1 - share) * slowed;
  }

  oarlock::Model model_;
  bool is_gguf_;
  oarlock::Arithmetic arithmetic_;
  nlohmann::json config_ = nlohmann::json::object();
  std::string architecture_;
};
