#pragma once

#include <map>
#include <string>
#include <string_view>

// Which files make up a model.

namespace oarlock::io {

/// In capitals or not. `ending` is in small letters.
bool has_ending(std::string_view name, std::string_view ending);

/// The file or index that stands for the one model in a folder.
std::string model_in_folder(const std::string& folder);

/// The shard of each tensor that an index lists.
std::map<std::string, std::string> read_index(const std::string& path);
std::string shard_path(const std::string& index_path, const std::string& shard);

/// Whether a safetensors file is one of several, by its name or by an index beside it.
bool is_shard(const std::string& path);

}  // namespace oarlock::io
