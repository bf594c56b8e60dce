#include "io/origin.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "io/safetensors/header.hpp"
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

Metadata read_config_files(const std::filesystem::path& folder, const Metadata& metadata) {
  if (metadata.contains("general.architecture")) return {};
  Metadata kept, beside;
  bool is_in_own_folder = true;
  for (const char* name : config_names) {
    const std::filesystem::path path = folder / name;
    if (std::error_code absent; exists(symlink_status(path, absent)))
      beside[name] = parsed(File(path), config_text);
    if (const auto found = metadata.find(name); found != metadata.end()) {
      kept.insert(*found);
      is_in_own_folder &= !beside.contains(name) || beside[name] == found->second;
    }
  }
  // A packed file may have been put in the folder of another model.
  if (is_in_own_folder) kept.merge(beside);
  return kept;
}

/// An empty file has nothing to lose, and is what `mkstemp` leaves.
bool is_ours_or_empty(const std::string& path) {
  try {
    const File file(path);
    return file.size() == 0 || is_written_by_oarlock(file);
  } catch (const Error&) {
    return false;
  }
}

bool holds(const std::vector<FileId>& ids, const std::optional<FileId>& id) {
  return id && std::ranges::find(ids, *id) != ids.end();
}

}  // namespace

Origin::Origin(const std::vector<std::string>& paths, const Metadata& metadata)
    : folder_(std::filesystem::path(paths.front()).parent_path()) {
  for (const std::string& path : paths) {
    if (const auto id = id_of(path)) files_.push_back(*id);
  }
  std::error_code missing;
  const std::string behind_links = std::filesystem::canonical(paths.front(), missing).parent_path();
  for (const std::string& folder : {folder_, behind_links}) {
    if (const auto id = id_of(folder)) folders_.push_back(*id);
  }
  try {
    config_files_ = read_config_files(folder_, metadata);
  } catch (const Error& error) {
    config_error_ = error;
  }
}

const Metadata& Origin::config_files() const {
  if (config_error_) throw Error(*config_error_);
  return config_files_;
}

bool Origin::is_harmed_by_writing(const std::string& path) const {
  const std::optional<FileId> id = id_of(path);
  if (std::error_code missing; !id || std::filesystem::is_directory(path, missing)) return false;
  return holds(files_, id) || (is_in_folder(path, *id) && !is_ours_or_empty(path));
}

bool Origin::is_in_folder(const std::string& path, FileId id) const {
  if (holds(folders_, id_of(std::filesystem::absolute(path).parent_path()))) return true;
  // A hub's cache fills the folder with links to files elsewhere.
  return std::ranges::any_of(list_folder(folder_).value_or(std::vector<std::string>()),
                             [&](const std::string& name) { return id_of(folder_ + '/' + name) == id; });
}

}  // namespace oarlock::io
