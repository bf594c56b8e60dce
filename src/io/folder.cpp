#include "io/folder.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <vector>

#include "core/text.hpp"
#include "io/safetensors/header.hpp"
#include "oarlock/error.hpp"

namespace oarlock::io {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

constexpr std::string_view index_ending = ".safetensors.index.json";

/// Hidden files, such as the "._model.safetensors" that macOS leaves in archives, do not count.
Names ending_in(Names names, std::string_view ending) {
  std::erase_if(names,
                [&](const std::string& name) { return name.starts_with('.') || !has_ending(name, ending); });
  return names;
}

/// What a name such as "model-00002-of-00005.fp16.safetensors" says. Any other is part 1 of 1.
struct Numbering {
  explicit Numbering(const std::string& name) {
    const std::string stem = fs::path(name).stem();
    const std::size_t of = stem.rfind("-of-");
    if (of == std::string::npos || of == 0) return;
    const std::size_t start = stem.find_last_not_of("0123456789", of - 1) + 1;
    const std::string own = stem.substr(start, of - start);
    const std::string all = stem.substr(of + 4, stem.find_first_of("._-", of + 4) - (of + 4));
    if (own.empty() || all.empty() || all.find_first_not_of("0123456789") != std::string::npos) return;
    const auto is_one = [](const std::string& digits) {
      return digits.find_first_not_of('0') == digits.size() - 1 && digits.back() == '1';
    };
    is_first = is_one(own);
    is_alone = is_first && is_one(all);
  }

  bool is_first = true;
  bool is_alone = true;
};

/// Calibration data, or a vision projector.
bool goes_with_a_model(const std::string& name) {
  const std::string stem = in_small_letters(fs::path(name).stem().string());
  return stem.ends_with("moments") || stem.ends_with("calibration") || stem == "imatrix" ||
         stem.starts_with("mmproj");
}

std::set<std::string> shards_in_index(const fs::path& index) {
  std::set<std::string> shards;
  for (const auto& [name, shard] : read_index(index)) shards.insert(fs::path(shard).lexically_normal());
  return shards;
}

/// Indexes of safetensors files under other names, such as "model.safetensors.index.fp16.json". They are
/// known by their contents, and give their shards.
std::map<std::string, std::set<std::string>> other_indexes(const fs::path& folder, const Names& names) {
  // Only a few totals come before the map, so a tokenizer need not be parsed to be ruled out.
  constexpr Index telling_length = 1 << 16;
  const auto is_here = [&](const std::string& shard) {
    return has_ending(shard, ".safetensors") && id_of(folder / shard);
  };
  std::map<std::string, std::set<std::string>> indexes;
  for (const std::string& name : ending_in(names, ".json")) {
    const fs::path path = folder / name;
    if (std::error_code missing; has_ending(name, index_ending) || !is_regular_file(path, missing)) continue;
    try {
      if (File(path).text(0, telling_length).find("\"weight_map\"") == std::string::npos) continue;
      std::set<std::string> shards = shards_in_index(path);
      if (std::ranges::any_of(shards, is_here)) indexes[name] = std::move(shards);
    } catch (const Error&) {
      // Unless its name says so, what cannot be read as an index is none.
      if (in_small_letters(name).find(".safetensors.index.") != std::string::npos) throw;
    }
  }
  return indexes;
}

/// An index, or a file that no index lists, for each model.
Names models_among(const fs::path& folder, const Names& names) {
  Names models = ending_in(names, index_ending);
  if (models.empty()) {
    models = ending_in(names, ".safetensors");
    for (const auto& index : other_indexes(folder, names)) {
      std::erase_if(models, [&](const std::string& name) { return index.second.contains(name); });
      models.push_back(index.first);
    }
  }
  const Names gguf_files = ending_in(names, ".gguf");
  for (const std::string& name : gguf_files) {
    if (name == gguf_files.front() || Numbering(name).is_first) models.push_back(name);
  }
  if (!std::ranges::all_of(models, goes_with_a_model)) std::erase_if(models, goes_with_a_model);
  if (models.size() == 1 && has_ending(models[0], ".safetensors") && !Numbering(models[0]).is_alone)
    refuse("{}: holds the shard {}, but not its index", folder.string(), shown(models[0]));
  return models;
}

}  // namespace

bool has_ending(std::string_view name, std::string_view ending) {
  return in_small_letters(name).ends_with(ending);
}

std::string model_in_folder(const std::string& folder) {
  const fs::path place(folder);
  const std::optional<Names> listed = list_folder(folder);
  if (!listed) fail_to("list", folder);
  const Names& names = *listed;

  const std::string whole = "model.safetensors", index = "model.safetensors.index.json";
  const bool has_index = std::ranges::binary_search(names, index);
  if (std::ranges::binary_search(names, whole) && !is_shard(place / whole)) return place / whole;
  if (has_index) return place / index;

  const Names models = models_among(place, names);
  if (models.size() == 1) return place / models[0];
  if (models.size() > 1) {
    refuse("{}: holds {} and {}{}; name the file that you mean", folder, shown(models[0]), shown(models[1]),
           has_ending(models[1], ".safetensors") ? ", and no index that joins them" : "");
  }
  for (const char* ending : {".bin", ".pt", ".pth", ".ckpt"}) {
    if (const Names found = ending_in(names, ending); !found.empty()) {
      refuse("{}: holds no safetensors file; convert {} to one, since a pickle checkpoint is never read",
             folder, shown(found[0]));
    }
  }
  refuse("{}: holds no safetensors file, and no GGUF file", folder);
}

std::map<std::string, std::string> read_index(const std::string& path) {
  return parsed(File(path), parse_index);
}

/// An index comes with a download, so it must not be able to name a file elsewhere on the machine.
std::string shard_path(const std::string& index_path, const std::string& shard) {
  const fs::path relative = fs::path(shard).lexically_normal();
  const bool has_controls = std::ranges::any_of(shard, [](unsigned char letter) { return letter < ' '; });
  if (has_controls || relative.empty() || relative.is_absolute() || *relative.begin() == "..")
    refuse("{}: the shard {} is not a file in the index's folder", index_path, shown(shard));
  return fs::path(index_path).parent_path() / relative;
}

bool is_shard(const std::string& path) {
  const fs::path file = fs::absolute(path);
  if (!Numbering(path).is_alone) return true;
  const fs::path folder = file.parent_path();
  const Names names = list_folder(folder).value_or(Names());
  auto indexes = other_indexes(folder, names);
  for (const std::string& name : ending_in(names, index_ending))
    indexes[name] = shards_in_index(folder / name);
  return std::ranges::any_of(indexes, [&](const auto& index) {
    return index.second.size() > 1 && index.second.contains(file.filename());
  });
}

}  // namespace oarlock::io
