// Opening a model's files, and joining them.

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "core/text.hpp"
#include "io/folder.hpp"
#include "io/gguf/header.hpp"
#include "io/model_state.hpp"
#include "io/safetensors/header.hpp"
#include "io/safetensors/schemes.hpp"

namespace oarlock {
namespace {

using io::parsed;
using SharedFile = std::shared_ptr<const io::File>;

/// Gathers a model from its files.
class ModelParts {
 public:
  explicit ModelParts(const std::string& path) : paths_{path} {}

  void add(const SharedFile& file, io::Header header) {
    if (file->path() != paths_.front()) paths_.push_back(file->path());
    if (!header.records.empty() && !header.records.front().checksum) file->wait_for_next_tick();
    metadata_.merge(header.metadata);
    for (io::Record& record : header.records) sources_.push_back({std::move(record), file});
  }

  Model joined() && {
    io::Origin origin(paths_, metadata_);
    return detail::ModelAccess::wrap(std::make_shared<ModelState>(std::move(paths_), std::move(sources_),
                                                                  std::move(metadata_), std::move(origin)));
  }

 private:
  std::vector<std::string> paths_;
  std::vector<ModelState::Source> sources_;
  Metadata metadata_;
};

Model load_shards(const std::string& index_path, io::Access access) {
  const auto shard_of = io::read_index(index_path);
  std::set<std::string> shards;
  for (const auto& [name, shard] : shard_of) shards.insert(shard);

  ModelParts parts(index_path);
  for (const std::string& shard : shards) {
    const auto file = std::make_shared<const io::File>(io::shard_path(index_path, shard), access);
    io::Header header = parsed(*file, io::parse_header);
    std::erase_if(header.records, [&](const io::Record& record) {
      const auto listed = shard_of.find(record.entry.name);
      return listed != shard_of.end() && listed->second != shard;
    });
    parts.add(file, std::move(header));
  }
  Model model = std::move(parts).joined();
  for (const auto& [name, shard] : shard_of) {
    if (!model.contains(name)) {
      fail(ErrorCode::bad_file, "{}: lists tensor {} in {}, which lacks it", index_path, io::shown(name),
           io::shown(shard));
    }
  }
  return model;
}

/// How one part of a split GGUF file is numbered in its name, counting from 0.
std::string part_label(Index number, Index count) { return text("-{:05}-of-{:05}", number + 1, count); }

/// `given` may be any of the parts.
Model load_gguf(const SharedFile& given, io::Access access) {
  const std::string& path = given->path();
  io::gguf::Part named = parsed(*given, io::gguf::parse_part);
  const Index count = named.count, own_number = named.number;
  const std::string label = part_label(own_number, count), ending = label + ".gguf";
  if (own_number >= count || (count > 1 && !io::has_ending(path, ending))) {
    fail(ErrorCode::bad_file, "{}: is part {} of {} of a split model, but {}", path, own_number + 1, count,
         own_number >= count ? "there can be no such part" : "its name does not end in " + ending);
  }
  ModelParts parts(path);
  Index tensors = 0;
  const auto add = [&](const SharedFile& file, io::gguf::Part& part) {
    parts.add(file, std::move(part.header));
    tensors += part.own_tensors;
  };
  for (Index number = 0; number < count; ++number) {
    if (number == own_number) {
      add(given, named);
      continue;
    }
    const auto file = std::make_shared<const io::File>(
        std::string(path).replace(path.size() - ending.size(), label.size(), part_label(number, count)),
        access);
    io::gguf::Part part = parsed(*file, io::gguf::parse_part);
    if (part.number != number || part.count != count)
      fail(ErrorCode::bad_file, "{}: is inconsistent: it says that it is part {} of {}", file->path(),
           part.number + 1, part.count);
    add(file, part);
  }
  if (named.all_tensors.value_or(tensors) != tensors) {
    fail(ErrorCode::bad_file, "{}: is inconsistent: split.tensors.count is {}, but the parts hold {}", path,
         named.all_tensors.value_or(0), tensors);
  }
  return std::move(parts).joined();
}

io::Access access_for(const LoadOptions& options) {
  if (!options.map.has_value()) return io::Access::on_demand;
  return *options.map ? io::Access::mapped : io::Access::all_at_once;
}

}  // namespace

Model io::model_of(const SharedFile& file, Access access) {
  if (gguf::is_gguf(*file)) return load_gguf(file, access);
  ModelParts parts(file->path());
  parts.add(file, parsed(*file, parse_header));
  return std::move(parts).joined();
}

Model load(const std::string& path, const LoadOptions& options) {
  if (path.empty() || path.find('\0') != std::string::npos)
    fail(ErrorCode::invalid_argument, "load: the path is empty or has a null character");
  std::error_code reported_on_opening;
  // The process may be in another folder by the time that the model needs its paths.
  std::string file = std::filesystem::absolute(path, reported_on_opening);
  if (file.empty()) file = path;
  if (std::filesystem::is_directory(file, reported_on_opening)) file = io::model_in_folder(file);
  const io::Access access = access_for(options);
  const Model model = io::has_ending(file, ".json")
                          ? load_shards(file, access)
                          : io::model_of(std::make_shared<const io::File>(file, access), access);
  // An import makes a model of its own, which would read again what this one kept.
  if (options.verify) io::state_in(model).verify(!options.import_quantized);
  return options.import_quantized ? io::import_quantized(model) : model;
}

}  // namespace oarlock
