// Finding a model's files, and opening them.

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "core/text.hpp"
#include "io/gguf/header.hpp"
#include "io/model_state.hpp"
#include "io/safetensors/header.hpp"
#include "io/safetensors/schemes.hpp"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

using io::parsed;

io::FileBytes open_file(const std::string& path, const LoadOptions& options) {
  return options.map ? io::map_file(path) : io::read_file(path);
}

/// How the name of one part of a split GGUF file ends, counting from 0.
std::string part_ending(Index number, Index count) { return text("-{:05}-of-{:05}.gguf", number + 1, count); }

bool is_later_part(std::string_view name) {
  const std::size_t of = name.rfind("-of-");
  return of != std::string_view::npos && of + 14 == name.size() && !name.substr(0, of).ends_with("-00001");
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
  if (std::vector<std::string> found = ending_in(".gguf"); !found.empty()) {
    found.erase(std::remove_if(found.begin() + 1, found.end(), is_later_part), found.end());
    if (found.size() == 1) return fs::path(folder) / found[0];
    fail(ErrorCode::bad_file, "{}: holds {} and {}; name the file that you mean", folder, io::shown(found[0]),
         io::shown(found[1]));
  }
  for (const char* ending : {".bin", ".pt", ".pth", ".ckpt"}) {
    if (const std::vector<std::string> found = ending_in(ending); !found.empty()) {
      fail(ErrorCode::bad_file,
           "{}: holds no safetensors file; convert {} to one, since a pickle checkpoint is never read",
           folder, io::shown(found[0]));
    }
  }
  fail(ErrorCode::bad_file, "{}: holds no safetensors file, and no GGUF file", folder);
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
  Model model = io::make_model(index_path, std::move(files), std::move(sources), std::move(metadata));
  for (const auto& [name, shard] : shard_of) {
    if (!model.contains(name)) {
      fail(ErrorCode::bad_file, "{}: lists tensor {} in {}, which lacks it", index_path, io::shown(name),
           io::shown(shard));
    }
  }
  return model;
}

void add_sources(io::Header& header, std::size_t file, std::vector<ModelState::Source>& sources) {
  for (io::Record& record : header.records) sources.push_back({std::move(record), file});
}

/// `given` may be any of the parts.
Model load_gguf(const io::FileBytes& given, const LoadOptions& options) {
  io::gguf::Part named = parsed(given, io::gguf::parse_part);
  const Index count = named.count, own_number = named.number;
  const std::string ending = part_ending(own_number, count);
  if (own_number >= count || (count > 1 && !given.path.ends_with(ending))) {
    fail(ErrorCode::bad_file, "{}: is part {} of {} of a split model, but {}", given.path, own_number + 1,
         count, own_number >= count ? "there can be no such part" : "its name does not end in " + ending);
  }
  std::vector<io::FileBytes> files;
  std::vector<ModelState::Source> sources;
  Metadata metadata;
  Index tensors = 0;
  const auto add = [&](const io::FileBytes& file, io::gguf::Part& part) {
    add_sources(part.header, files.size(), sources);
    files.push_back(file);
    metadata.merge(part.header.metadata);
    tensors += part.own_tensors;
  };
  for (Index number = 0; number < count; ++number) {
    if (number == own_number) {
      add(given, named);
      continue;
    }
    const io::FileBytes file = open_file(
        given.path.substr(0, given.path.size() - ending.size()) + part_ending(number, count), options);
    io::gguf::Part part = parsed(file, io::gguf::parse_part);
    if (part.number != number || part.count != count)
      fail(ErrorCode::bad_file, "{}: is inconsistent: it says that it is part {} of {}", file.path,
           part.number + 1, part.count);
    add(file, part);
  }
  if (named.all_tensors.value_or(tensors) != tensors) {
    fail(ErrorCode::bad_file, "{}: is inconsistent: split.tensors.count is {}, but the parts hold {}",
         given.path, named.all_tensors.value_or(0), tensors);
  }
  return io::make_model(given.path, std::move(files), std::move(sources), std::move(metadata));
}

}  // namespace

Model io::model_of(const FileBytes& file, const LoadOptions& options) {
  if (gguf::is_gguf(file.bytes)) return load_gguf(file, options);
  Header header = parsed(file, parse_header);
  std::vector<ModelState::Source> sources;
  add_sources(header, 0, sources);
  return make_model(file.path, {file}, std::move(sources), std::move(header.metadata));
}

Model load(const std::string& path, const LoadOptions& options) {
  if (path.empty() || path.find('\0') != std::string::npos)
    fail(ErrorCode::invalid_argument, "load: the path is empty or has a null character");
  std::error_code reported_on_opening;
  const std::string file = fs::is_directory(path, reported_on_opening) ? model_in_folder(path) : path;
  const Model model =
      file.ends_with(".json") ? load_shards(file, options) : io::model_of(open_file(file, options), options);
  if (options.verify) detail::ModelAccess::state(model)->verify();
  return options.import_quantized ? io::import_quantized(model) : model;
}

}  // namespace oarlock
