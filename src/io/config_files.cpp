#include "io/config_files.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "io/folder.hpp"
#include "io/safetensors/json.hpp"

namespace oarlock::io {
namespace {

constexpr std::array config_names{"config.json",       "generation_config.json",   "quantize_config.json",
                                  "quant_config.json", "quantization_config.json", "hf_quant_config.json"};

std::string config_text(const File& file) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (file.size() > largest_header) refuse("has {} bytes, past the limit of {}", file.size(), largest_header);
  std::string contents = file.text(0, file.size());
  if (!is_utf8(contents)) refuse("is not in UTF-8");
  return contents.starts_with(byte_order_mark) ? contents.substr(byte_order_mark.size()) : contents;
}

}  // namespace

Metadata config_files_of(const ModelState& model) {
  if (model.metadata.contains("general.architecture")) return {};
  Metadata kept, beside;
  bool is_in_own_folder = true;
  for (const char* name : config_names) {
    const std::filesystem::path path = std::filesystem::path(model.path()).replace_filename(name);
    if (std::error_code absent; exists(symlink_status(path, absent)))
      beside[name] = parsed(File(path), config_text);
    if (const auto found = model.metadata.find(name); found != model.metadata.end()) {
      kept.insert(*found);
      is_in_own_folder &= !beside.contains(name) || beside[name] == found->second;
    }
  }
  // A packed file may have been put in the folder of another model.
  if (is_in_own_folder) kept.merge(beside);
  return kept;
}

bool is_beside_checkpoint(const ModelState& model, const std::string& path) {
  constexpr std::array endings{".json", ".jinja", ".model", ".tiktoken", "merges.txt", "vocab.txt"};
  std::error_code missing;
  const std::filesystem::path folder = std::filesystem::absolute(model.path()).parent_path();
  for (const std::string& name : list_folder(folder).value_or(std::vector<std::string>())) {
    const auto is_named_so = [&](const char* ending) { return has_ending(name, ending); };
    if (std::ranges::any_of(endings, is_named_so) && equivalent(folder / name, path, missing)) return true;
  }
  return false;
}

}  // namespace oarlock::io
