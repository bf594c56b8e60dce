#include "weight_roles.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace oarlock::cli {
namespace {

std::string config_of(const Model& model) {
  if (const auto kept = model.metadata().find("config.json"); kept != model.metadata().end())
    return kept->second;
  std::ostringstream beside;
  beside
      << std::ifstream(std::filesystem::path(model.files().front()).replace_filename("config.json")).rdbuf();
  return beside.str();
}

/// As the matrices of a stack are: NAME.0, NAME.1 and so on.
bool is_numbered(const std::string& name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  return last != std::string::npos && last + 1 < name.size() && name[last] == '.';
}

bool is_named_for_experts(const ModelEntry& entry) {
  return matches({"*expert*", "*_exps*", "*moe*", "*switch_mlp*"}, entry) &&
         !matches({"*bias*", "*conv*"}, entry);
}

/// By a search, since it may be nested, and Python writes numbers that a JSON parser refuses.
std::int64_t vocabulary_size(const std::string& config) {
  const std::size_t colon = config.find(':', config.find("\"vocab_size\""));
  return colon == std::string::npos ? 0 : std::strtoll(config.c_str() + colon + 1, nullptr, 10);
}

}  // namespace

bool matches(const std::vector<std::string>& patterns, const ModelEntry& entry) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), entry.name.c_str(), 0) == 0;
  });
}

bool is_float_tensor(const ModelEntry& entry) {
  const bool is_float = entry.dtype == DType::f64 || entry.dtype == DType::f32 ||
                        entry.dtype == DType::bf16 || entry.dtype == DType::f16 ||
                        entry.type_name.starts_with("F8_");
  return is_float && !entry.bytes.empty() && entry.scheme.empty();
}

bool is_weight(const ModelEntry& entry) {
  return entry.layout ? !entry.bytes.empty() : is_float_tensor(entry) && entry.shape.size() == 2;
}

bool is_layer_weight(const ModelEntry& entry) {
  if (!is_weight(entry)) return false;
  // Whoever made the file has rounded it already.
  if (entry.layout && traits_of(entry.layout->storage).is_integer) return true;
  if (is_named_for_experts(entry) && is_numbered(entry.name)) return true;
  return matches({"weight", "*[._/]weight", "*.weight.[0-9]*", "*weight_[ih][hr]*", "*[./]kernel"}, entry) &&
         !matches({"*bias.weight", "*norm.weight", "*norm[0-9].weight", "*conv.weight", "*conv1d.weight",
                   "*time_mix_lerp*", "*time_mix_first*"},
                  entry);
}

bool is_stack_of_experts(const ModelEntry& entry) {
  return is_float_tensor(entry) && entry.shape.size() == 3 && is_named_for_experts(entry);
}

bool is_router(const ModelEntry& entry) {
  if (!is_weight(entry)) return false;
  // The gate of a dense block can have the same name, but it widens its input.
  return matches({"*router*", "*gate_inp*", "*expert_gate.*", "*gate.wg.*", "*mlp.wg.*", "*moe_gate*"},
                 entry) ||
         (matches({"*.gate.weight", "gate.weight", "*.gate.linear.weight"}, entry) &&
          entry.shape[0] <= entry.shape[1]);
}

Vocabulary::Vocabulary(const Model& model) : size_(vocabulary_size(config_of(model))) {
  // An encoder and a decoder may each have an embedding, beside a shared one and the output layer.
  constexpr int most_tables = 4;
  const auto is_table = [&](const ModelEntry& entry) { return has_side_of_size(entry); };
  if (std::ranges::count_if(model.entries(), is_table) > most_tables) size_ = 0;
}

bool Vocabulary::has_side_of_size(const ModelEntry& entry) const {
  return is_weight(entry) && std::ranges::max(entry.shape) == size_;
}

bool Vocabulary::is_embedding_or_output(const ModelEntry& entry) const {
  return has_side_of_size(entry) ||
         matches({"*embed*", "*embd*", "*_emb.*", "*.emb.*", "emb.*", "*wte.*", "*wpe.*", "shared.weight",
                  "*.shared.weight", "*lm_head*", "output.weight", "model.output.weight", "head.weight",
                  "*output_layer.weight", "proj_out.weight", "*predictions.decoder.*",
                  "*relative_attention_bias*"},
                 entry);
}

}  // namespace oarlock::cli
