// Finding a model's files, and opening them.

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "core/text.hpp"
#include "io/model_state.hpp"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

/// Puts the file's path before whatever `parse` objects to.
template <class Result>
Result parsed(const io::FileBytes& file, Result (*parse)(io::Bytes)) {
  try {
    return parse(file.bytes);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", file.path, error.what());
  }
}

io::FileBytes open_file(const std::string& path, const LoadOptions& options) {
  return options.map ? io::map_file(path) : io::read_file(path);
}

std::string model_in_folder(const std::string& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator();
       item.increment(error)) {
    // Hidden files include the "._model.safetensors" that macOS leaves in archives.
    if (const std::string name = item->path().filename(); !name.starts_with('.')) names.insert(name);
  }
  if (error) fail(ErrorCode::io, "{}: cannot list: {}", folder, error.message());

  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (names.contains(usual)) return fs::path(folder) / usual;
  }
  const auto ending_in = [&](const char* ending) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](const std::string& name) { return name.ends_with(ending); });
    return found;
  };
  for (const char* ending : {".safetensors.index.json", ".safetensors"}) {
    const std::vector<std::string> found = ending_in(ending);
    if (found.size() > 1) {
      fail(ErrorCode::bad_file,
           "{}: holds {} and {}, and no index that joins them; name the file that you mean", folder,
           io::shown(found[0]), io::shown(found[1]));
    }
    if (found.empty()) continue;
    if (found[0].find("-of-0") != std::string::npos)
      fail(ErrorCode::bad_file, "{}: holds the shard {}, but not its index", folder, io::shown(found[0]));
    return fs::path(folder) / found[0];
  }
  for (const char* ending : {".bin", ".pt", ".pth", ".ckpt"}) {
    if (const std::vector<std::string> found = ending_in(ending); !found.empty()) {
      fail(ErrorCode::bad_file,
           "{}: holds no safetensors file; convert {} to one, since a pickle checkpoint is never read",
           folder, io::shown(found[0]));
    }
  }
  fail(ErrorCode::bad_file, "{}: holds no safetensors file", folder);
}

/// An index comes with a download, so it must not be able to name a file elsewhere on the machine.
std::string shard_path(const std::string& index_path, const std::string& shard) {
  const fs::path relative = fs::path(shard).lexically_normal();
  const bool has_controls = std::ranges::any_of(shard, [](unsigned char letter) { return letter < ' '; });
  if (has_controls || relative.empty() || relative.is_absolute() || *relative.begin() == "..")
    fail(ErrorCode::bad_file, "{}: the shard {} is not a file in the index's folder", index_path,
         io::shown(shard));
  return fs::path(index_path).parent_path() / relative;
}

Model load_shards(const std::string& index_path, const LoadOptions& options) {
  const auto shard_of = parsed(io::map_file(index_path), io::parse_index);
  std::set<std::string> shards;
  for (const auto& [name, shard] : shard_of) shards.insert(shard);

  std::vector<io::FileBytes> files;
  std::vector<ModelState::Source> sources;
  Metadata metadata;
  for (const std::string& shard : shards) {
    io::Header header =
        parsed(files.emplace_back(open_file(shard_path(index_path, shard), options)), io::parse_header);
    metadata.merge(header.metadata);
    for (io::Record& record : header.records) {
      const auto listed = shard_of.find(record.entry.name);
      if (listed == shard_of.end() || listed->second == shard)
        sources.push_back({std::move(record), files.size() - 1});
    }
  }
  Model model = detail::ModelAccess::wrap(
      std::make_shared<ModelState>(index_path, std::move(files), std::move(sources), std::move(metadata)));
  for (const auto& [name, shard] : shard_of) {
    if (!model.contains(name)) {
      fail(ErrorCode::bad_file, "{}: lists tensor {} in {}, which lacks it", index_path, io::shown(name),
           io::shown(shard));
    }
  }
  return model;
}

}  // namespace

Model io::model_of(FileBytes file) {
  Header header = parsed(file, parse_header);
  std::vector<ModelState::Source> sources;
  sources.reserve(header.records.size());
  for (Record& record : header.records) sources.push_back({std::move(record), 0});
  std::string path = file.path;
  return detail::ModelAccess::wrap(std::make_shared<ModelState>(
      std::move(path), std::vector{std::move(file)}, std::move(sources), std::move(header.metadata)));
}

Model load(const std::string& path, const LoadOptions& options) {
  if (path.empty() || path.find('\0') != std::string::npos)
    fail(ErrorCode::invalid_argument, "load: the path is empty or has a null character");
  std::error_code reported_on_opening;
  const std::string file = fs::is_directory(path, reported_on_opening) ? model_in_folder(path) : path;
  Model model = file.ends_with(".json") ? load_shards(file, options) : io::model_of(open_file(file, options));
  if (options.verify) detail::ModelAccess::state(model)->verify();
  return model;
}

}  // namespace oarlock
