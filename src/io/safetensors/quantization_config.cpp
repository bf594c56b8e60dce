#include "io/safetensors/quantization_config.hpp"

#include <algorithm>
#include <vector>

#include "io/safetensors/json.hpp"

namespace oarlock::io {
namespace {

/// They tell how the numbers were found, which layers have them or which kernel suits them, or they concern
/// activations, which stay exact here. None changes what a weight is.
constexpr std::string_view harmless_settings =
    "act_group_aware activation_scale_ub activation_scheme amp autoround_version batch_size "
    "block_name_to_quantize cache_block_outputs damp_auto_increment damp_percent dataset dequantize "
    "disable_exllama do_fuse enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input "
    "exclude_modules exllama_config fuse_max_seq_len global_compression_ratio gradient_accumulate_steps "
    "ignore "
    "ignored_layers input_activations iters kv_cache_quant_algo kv_cache_scheme lm_head low_gpu_mem_usage lr "
    "max_input_length meta minmax_lr model_file_base_name model_name_or_path model_seqlen "
    "module_name_preceding_first_block modules_in_block_to_quantize modules_to_convert modules_to_fuse "
    "modules_to_not_convert mse nsamples observer observer_kwargs output_activations pack_impl pad_token_id "
    "producer quant_block_list quantization_status scale_dtype seqlen static_groups sym symmetric targets "
    "to_quant_block_names tokenizer train_bs true_sequential use_cuda_fp16 use_exllama zp_dtype";

struct Setting {
  std::string_view key;
  /// In small letters.
  std::string_view known_values;
};

constexpr auto settings_with_choices = std::to_array<Setting>({
    {"quant_method", "gptq awq auto-round fp8 fbgemm_fp8 compressed-tensors modelopt mxfp4"},
    {"checkpoint_format",
     "gptq gptq_v2 gemm float-quantized naive-quantized float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
     "float8_e5m2fnuz mxfp4-pack-quantized"},
    {"packing_format", "auto_round auto_round:auto_gptq auto_round:auto_awq"},
    {"version", "gemm"},
    {"backend", "auto autoawq auto_trainable torch triton exllama_v1 exllama_v2 marlin"},
    {"pack_dtype", "int32 torch.int32"},
    {"is_marlin_format", "false"},
    {"zero_point", "true"},
    {"desc_act", "true false"},
    {"data_type", "int float fp"},
    {"act_bits", "16 32"},
    {"fmt", "e4m3 e5m2"},
    {"scale_fmt", "float ue8m0"},
    {"expert_dtype", "fp8"},
    {"weight_scale_method", "tensor row block"},
    {"weight_scale_semantics", "inverse multiplier"},
    {"quant_algo", "fp8"},
    {"type", "float"},
    {"strategy", "tensor channel block group"},
    {"actorder", "false"},
    {"dynamic", "false"},
});

std::string usual_key(const std::string& key) {
  if (key == "method") return "quant_method";
  if (key == "format") return "checkpoint_format";
  if (key == "w_bit" || key == "num_bits") return "bits";
  if (key == "q_group_size") return "group_size";
  return key == "block_structure" ? "weight_block_size" : key;
}

/// auto-round's loader takes these for the same.
std::string usual_packing(const std::string& packing) {
  if (packing == "auto_round:gptq") return "auto_round:auto_gptq";
  return packing == "auto_round:awq" ? "auto_round:auto_awq" : packing;
}

bool is_among(std::string_view words, const std::string& word) {
  return word.find(' ') == std::string::npos &&
         text(" {} ", words).find(text(" {} ", word)) != std::string::npos;
}

bool holds_settings(const std::string& key) {
  return key == "quantization_config" || key == "compression_config";
}

/// A tree could be deep enough to overflow the stack of `dump`.
std::string word_for(const json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  return in_small_letters(value.is_string() ? value.get<std::string>() : value.dump());
}

/// Python writes NaN and Infinity, which JSON lacks. They become a number that no setting takes.
std::string with_finite_numbers(std::string source) {
  bool is_in_string = false;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source[at] == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      at += source[at] == '\\' ? 1 : 0;
    } else if (source.compare(at, 3, "NaN") == 0) {
      source.replace(at, 3, "0.5");
    } else if (source.compare(at, 8, "Infinity") == 0) {
      source.replace(at, 8, "1.0e+300");
    }
  }
  return source;
}

/// Gathers the settings of every file.
class SettingsReader {
 public:
  void read_file(const std::string& name, const std::string& source) {
    file_ = name;
    const JsonDocument document = parse_object(with_finite_numbers(source), name.c_str());
    const json& root = document.root;
    bool is_wrapped = false;
    std::vector<const json*> parts;
    for (const auto& [key, value] : root.get_ref<const json::object_t&>()) {
      if (!holds_settings(key) && key != "quantization") {
        parts.push_back(&value);
      } else if (!value.is_null()) {
        read_home(value);
        is_wrapped = true;
      }
    }
    if (name != "config.json" && !is_wrapped) return read_home(root);
    read_parts(std::move(parts));
  }

  QuantizationConfig config() && {
    const std::string method = choices_["quant_method"], format = choices_["checkpoint_format"];
    if (method == "auto-round") {
      const std::string packing = choices_["packing_format"];
      if (packing.empty()) refuse_scheme("the quant_method auto-round needs a packing_format");
      add_scheme(packing == "auto_round:auto_awq" ? awq_scheme : gptq_scheme);
      config_.lowers_zero_points = packing == "auto_round:auto_gptq";
    } else if (method == "mxfp4" || (method == "compressed-tensors" && format.starts_with("mxfp4"))) {
      add_scheme(mxfp4_scheme);
    } else if (!method.empty()) {
      add_scheme(method == "gptq" ? gptq_scheme : method == "awq" ? awq_scheme : fp8_scheme);
    }
    if (method != "auto-round" && !choices_["packing_format"].empty())
      refuse_scheme("packing_format is known only for the quant_method auto-round");
    if (format.starts_with("gptq")) {
      add_scheme(gptq_scheme);
      if (config_.lowers_zero_points == (format != "gptq"))
        refuse_scheme("its packing_format and its checkpoint_format, {}, disagree", format);
      config_.lowers_zero_points = format == "gptq";
    } else if (!format.empty()) {
      add_scheme(format == "gemm" ? awq_scheme : format.starts_with("mxfp4") ? mxfp4_scheme : fp8_scheme);
    }
    if (!choices_["weight_scale_method"].empty() && choices_["weight_scale_semantics"].empty())
      refuse_scheme(
          "weight_scale_method needs weight_scale_semantics, to say whether scales multiply or divide");
    config_.divides = choices_["weight_scale_semantics"] == "inverse";
    config_.scales_outputs |= method == "fbgemm_fp8" || choices_["weight_scale_method"] == "row";
    if (!noted_format_.empty() && noted_format_ != (format.empty() ? "gptq" : format))
      refuse("is inconsistent: only its meta gives the checkpoint_format {}", shown(noted_format_));
    return config_;
  }

 private:
  static const json* find(const json* object, const char* key) {
    if (object == nullptr || !object->contains(key) || (*object)[key].is_null()) return nullptr;
    return &(*object)[key];
  }

  /// Finds the settings of sub-configurations, under any name and at any depth.
  void read_parts(std::vector<const json*> parts) {
    while (!parts.empty()) {
      const json& part = *parts.back();
      parts.pop_back();
      if (!part.is_structured()) continue;
      for (auto item = part.begin(); item != part.end(); ++item) {
        if (!part.is_object() || !holds_settings(item.key())) {
          parts.push_back(&*item);
        } else if (!item->is_null()) {
          read_home(*item);
          agree_with_other_parts(*item);
        }
      }
    }
  }

  /// Parts have different tensors, so one that is silent means the default, and not what another says.
  void agree_with_other_parts(const json& settings) {
    if (settings.empty()) return;
    const json* format = find(&settings, "checkpoint_format");
    if (format == nullptr) format = find(&settings, "format");
    const json* semantics = find(&settings, "weight_scale_semantics");
    const bool is_second = format != nullptr && word_for(*format) == "gptq_v2";
    agree("a part's checkpoint_format", is_second ? "gptq_v2" : "not gptq_v2");
    agree("a part's weight_scale_semantics", semantics != nullptr ? word_for(*semantics) : "multiplier");
  }

  void read_home(const json& settings) {
    // The method first, since the settings of an unknown one are beside the point.
    if (const json* method = find(&settings, "quant_method")) read_choice("quant_method", *method);
    read_settings(settings, 0);
    config_.is_given |= !settings.empty();
    if (const json* noted = find(find(&settings, "meta"), "checkpoint_format"))
      noted_format_ = word_for(*noted);
  }

  /// The settings of single layers are nested in those of the model.
  void read_settings(const json& settings, int depth) {
    if (!settings.is_object() || depth > 2)
      refuse("{} is malformed: its quantization settings are not an object", file_);
    for (const auto& [given_key, value] : settings.get_ref<const json::object_t&>()) {
      const std::string key = usual_key(given_key);
      if (value.is_null() || (value.is_structured() && value.empty()) || is_among(harmless_settings, key))
        continue;
      if (key == "bits" || key == "group_size") {
        read_number(key, value, depth == 0);
      } else if (key == "weight_block_size") {
        const std::vector<Index> block = Fields(settings, file_).sizes(given_key.c_str(), 2);
        agree(key, json_list(block));
        config_.block = {block[0], block[1]};
      } else if ((key == "dynamic" || key == "extra_config" || key == "config_groups") && value.is_object()) {
        for (const json& layer : value) read_settings(layer, depth + 1);
      } else if (key == "weights" && depth > 0) {
        read_settings(value, depth + 1);
      } else if (depth > 0 && (is_among("packing_format weight_scale_semantics", key) ||
                               word_for(value).starts_with("gptq"))) {
        refuse_scheme("{} gives single layers their own {}, which cannot be imported", file_, key);
      } else if (!is_only_a_note(key, value)) {
        read_choice(key, value);
      }
    }
  }

  bool is_only_a_note(const std::string& key, const json& value) {
    if (key == "version") return choices_["quant_method"] == "compressed-tensors";
    const json* format = find(&value, "format");
    return key == "sparsity_config" && format != nullptr && *format == "dense";
  }

  void read_number(const std::string& key, const json& value, bool is_for_all_layers) {
    if (!value.is_number_integer() || value.get<Index>() < -1 || value == 0) refuse_value(key, value);
    (key == "bits" ? config_.bits : config_.group_sizes).insert(value.get<Index>());
    if (is_for_all_layers) agree(key, value.dump());
  }

  void read_choice(const std::string& key, const json& value) {
    const auto* setting = std::ranges::find(settings_with_choices, key, &Setting::key);
    if (setting == settings_with_choices.end())
      refuse_scheme("{} has the quantization setting {}, which is not known", file_, shown(key));
    const std::string word = usual_packing(word_for(value));
    if (!is_among(setting->known_values, word)) refuse_value(key, value);
    if (key == "desc_act") config_.reorders_inputs |= word == "true";
    if (key == "strategy") config_.scales_outputs |= word == "channel";
    // These may differ from layer to layer, or from file to file.
    if (!is_among("desc_act backend data_type act_bits strategy pack_dtype", key)) agree(key, word);
  }

  [[noreturn]] void refuse_value(const std::string& key, const json& value) const {
    refuse_scheme("{} has the {} {}, which cannot be imported", file_, key, shown(word_for(value)));
  }

  void agree(const std::string& key, const std::string& word) {
    std::string& earlier = choices_[key];
    if (!earlier.empty() && earlier != word)
      refuse("is inconsistent: {} is {} in {}, but {} elsewhere in its configuration", key, word, file_,
             earlier);
    earlier = word;
  }

  void add_scheme(std::string_view scheme) {
    if (!config_.scheme.empty() && config_.scheme != scheme)
      refuse("is inconsistent: its quant_method is of {}, but its format of {}", config_.scheme, scheme);
    config_.scheme = scheme;
  }

  std::string file_, noted_format_;
  std::map<std::string, std::string> choices_;
  QuantizationConfig config_;
};

}  // namespace

QuantizationConfig parse_quantization_config(const Metadata& files) {
  SettingsReader reader;
  for (const auto& [name, source] : files) {
    if (name != "generation_config.json") reader.read_file(name, source);
  }
  return std::move(reader).config();
}

}  // namespace oarlock::io
