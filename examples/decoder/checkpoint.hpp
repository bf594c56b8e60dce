#pragma once

#include <numbers>
#include <set>
#include <vector>

#include "settings.hpp"

/// A Llama-family model's sizes, and its tensors under GGUF's names. It refuses a model that has any setting
/// or tensor which the decoder would not use.
class Checkpoint {
 public:
  /// A weight that is not yet packed gets the storage that suits `arithmetic`.
  Checkpoint(const oarlock::Model& model, oarlock::Arithmetic arithmetic)
      : model_(model), settings_(model), arithmetic_(arithmetic) {
    if (settings_.architecture != "llama" && settings_.architecture != "qwen2")
      throw std::runtime_error("the architecture is '" + settings_.architecture +
                               "', but only llama and qwen2 are known");
    blocks = settings_.size("num_hidden_layers");
    width = settings_.size("hidden_size");
    heads = settings_.size("num_attention_heads");
    key_heads = settings_.size("num_key_value_heads", heads);
    head_size = settings_.size("head_dim", width / heads);
    context = settings_.size("max_position_embeddings");
    eps = settings_.take<double>("rms_norm_eps");
    read_frequencies();
    const std::vector<std::string> names = tensors_to_use();
    if (!settings_.is_gguf && settings_.architecture == "qwen2") {
      // They count only under use_sliding_window, which is refused.
      for (const char* name : {"sliding_window", "max_window_layers"}) settings_.take<double>(name, 0);
    }
    settings_.refuse_the_rest();
    check_tensors(names);
  }

  bool has(const std::string& name) const { return model_.contains(spelt(name)); }

  /// In f32. Empty if there is none.
  oarlock::Tensor vector(const std::string& name) const {
    if (!has(name)) return {};
    const oarlock::Tensor stored = model_.read(spelt(name));
    oarlock::Tensor widened(oarlock::DType::f32, stored.shape());
    copy(stored, widened);
    return widened;
  }

  oarlock::PackedWeight weight(const std::string& name) const {
    using oarlock::Arithmetic, oarlock::Storage;
    const oarlock::ModelEntry& entry = model_.entry(spelt(name));
    const bool is_quantized = entry.layout && traits_of(entry.layout->storage).is_integer;
    if (is_quantized || (entry.layout && arithmetic_ == Arithmetic::full)) return model_.weight(entry.name);
    const Storage storage =
        arithmetic_ == Arithmetic::full ? Storage::exact : oarlock::storage_named(name_of(arithmetic_));
    return pack(model_.read(entry.name), {storage, storage == Storage::int8 ? 32 : 0});
  }

  /// GGUF's converter reorders the rows of a Llama's q and k, which makes rotary pairs neighbours.
  bool interleaves_pairs() const { return settings_.is_gguf && settings_.architecture == "llama"; }

  Index blocks, width, heads, key_heads, head_size, context;
  double eps;
  std::vector<double> frequencies;

 private:
  /// As the file names it.
  std::string spelt(const std::string& name) const {
    if (settings_.is_gguf) return name;
    std::istringstream parts(name);
    std::string result;
    for (std::string part; std::getline(parts, part, '.');)
      result += "." + known()["tensors"].value(part, part);
    return result.substr(1);
  }

  /// Through Oarlock's `log` and `exp`, whose bits do not depend on the C library.
  void read_frequencies() {
    frequencies.resize(static_cast<std::size_t>(settings_.size("rotary_dim", head_size) / 2));
    std::vector<double> base{settings_.positive("rope_theta", 10000)};
    log(oarlock::view(base), oarlock::view(base));
    for (std::size_t i = 0; i < frequencies.size(); ++i) frequencies[i] = -base[0] * i / frequencies.size();
    exp(oarlock::view(frequencies), oarlock::view(frequencies));
    scale_frequencies();
    if (!has("rope_freqs.weight")) return;
    const oarlock::Tensor divisors = vector("rope_freqs.weight");
    if (divisors.size() != std::ssize(frequencies))
      throw std::runtime_error("rope_freqs.weight does not have one number for each rotary pair");
    for (std::size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= divisors.data<float>()[i];
  }

  void scale_frequencies() {
    // In GGUF a factor with no type is linear, and one of 0 is none.
    const auto kind = settings_.take<std::string>("rope_type", settings_.is_gguf ? "linear" : "default");
    if (kind == "none" || kind == "default") return;
    if (kind != "linear" && kind != "llama3")
      throw std::runtime_error("the rotary scaling '" + kind + "' is not implemented");
    double factor = settings_.is_gguf ? settings_.take<double>("factor", 0) : settings_.positive("factor");
    if (factor == 0) factor = 1;
    if (kind == "linear") {
      for (double& frequency : frequencies) frequency /= factor;
      return;
    }
    const double original = settings_.positive("original_max_position_embeddings", context);
    const double low = settings_.positive("low_freq_factor"), high = settings_.positive("high_freq_factor");
    for (double& frequency : frequencies) {
      const double turns = original * frequency / (2 * std::numbers::pi);
      const double share = std::clamp((turns - low) / (high - low), 0.0, 1.0);
      frequency = share * frequency + (1 - share) * (frequency / factor);
    }
  }

  std::vector<std::string> tensors_to_use() {
    const bool is_gguf = settings_.is_gguf, is_qwen = settings_.architecture == "qwen2";
    std::vector<std::string> names{"token_embd.weight", "output_norm.weight"};
    if (!settings_.take<bool>("tie_word_embeddings", is_gguf) || has("output.weight"))
      names.emplace_back("output.weight");
    if (is_gguf && has("rope_freqs.weight")) names.emplace_back("rope_freqs.weight");
    const bool attention_bias = settings_.take<bool>("attention_bias", false) && !is_qwen;
    const bool mlp_bias = settings_.take<bool>("mlp_bias", false) && !is_qwen;
    for (Index number = 0; number < std::min<Index>(blocks, std::ssize(model_.entries())); ++number) {
      const std::string block = "blk." + std::to_string(number) + ".";
      const auto add = [&](std::initializer_list<const char*> layers, bool needs_bias) {
        for (const char* layer : layers) {
          names.push_back(block + layer + ".weight");
          if (needs_bias || (is_gguf && has(block + layer + ".bias")))
            names.push_back(block + layer + ".bias");
        }
      };
      names.insert(names.end(), {block + "attn_norm.weight", block + "ffn_norm.weight"});
      add({"attn_q", "attn_k", "attn_v"}, attention_bias || is_qwen);
      add({"attn_output"}, attention_bias);
      add({"ffn_gate", "ffn_up", "ffn_down"}, mlp_bias);
    }
    return names;
  }

  void check_tensors(const std::vector<std::string>& names) const {
    std::set<std::string> used;
    for (const std::string& name : names) used.insert(spelt(name));
    for (const oarlock::ModelEntry& entry : model_.entries()) {
      const auto is_its_ending = [&](const std::string& ending) { return entry.name.ends_with(ending); };
      if (!used.contains(entry.name) && std::ranges::none_of(known()["harmless_tensors"], is_its_ending))
        throw std::runtime_error("the tensor " + entry.name + " is not implemented");
    }
    for (const std::string& name : used) {
      if (!model_.contains(name)) throw std::runtime_error("the model lacks the tensor " + name);
    }
  }

  oarlock::Model model_;
  Settings settings_;
  oarlock::Arithmetic arithmetic_;
};
