#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "io/folder.hpp"
#include "io/model_state.hpp"
#include "io/safetensors/float8.hpp"
#include "io/safetensors/header.hpp"
#include "io/stacks.hpp"
#include "io/writer.hpp"
#include "oarlock/vector.hpp"
#include "weights/weight.hpp"

namespace oarlock {
namespace {

constexpr Index elements_per_slab = Index{1} << 18;

/// Puts the tensor's name before whatever `work` objects to in it.
template <class Work>
auto on_tensor(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io || error.code() == ErrorCode::bad_file) throw;
    fail(error.code(), "tensor {}: {}", io::shown(name), error.what());
  }
}

ConstView oriented(const ConstView& matrix, const PackRequest& request) {
  return request.transpose ? matrix.t() : matrix;
}

/// What `Model::read` gives.
std::optional<DType> dtype_when_read(const ModelEntry& entry) {
  if (entry.layout) return entry.layout->storage == Storage::f64 ? DType::f64 : DType::f32;
  return io::float8_values(entry.type_name) ? DType::bf16 : entry.dtype;
}

PackedLayout plan_layout(const Model& source, const ModelEntry& entry, const PackRequest& request,
                         const Context& context) {
  if (!entry.scheme.empty()) {
    fail(ErrorCode::unsupported,
         "pack: it is one part of a weight that is quantized as {}; load the model with import_quantized",
         entry.scheme);
  }
  if (entry.shape.size() != 2)
    fail(ErrorCode::shape_mismatch, "pack: it has {} axes but must be a matrix or a stack of them",
         entry.shape.size());
  const std::optional<DType> dtype = dtype_when_read(entry);
  if (!dtype || request.options.storage == Storage::exact || request.options.scale_type == ScaleType::f16)
    return packed_layout(oriented(source.read(entry.name), request), request.options, context);
  // Only `exact` and f16 scales look at the values, so one element can stand for them all.
  const std::complex<double> element;
  const ConstView stand_in(&element, *dtype, Dims(entry.shape), {0, 0});
  return packed_layout(oriented(stand_in, request), request.options, context);
}

Index slab_rows(Index inputs) {
  return round_up(ceil_div(elements_per_slab, std::max<Index>(inputs, 1)), panel_width);
}

Tensor unpacked_rows(const PackedWeight& weight, Index begin, Index end, const Context& context) {
  std::vector<Index> ids(static_cast<std::size_t>(end - begin));
  std::iota(ids.begin(), ids.end(), begin);
  Tensor rows(weight.dtype(), {end - begin, weight.layout().inputs});
  gather_rows(weight, view(ids), rows, context);
  return rows;
}

/// The rows of a matrix that is to be packed. One that is packed already is unpacked a few at a time.
class SourceRows {
 public:
  SourceRows(const Model& source, const ModelEntry& entry, const PackRequest& request, const Context& context)
      : request_(request), context_(context) {
    if (entry.layout && !request.transpose) {
      packed_ = io::state_in(source).passing_weight(entry, context);
    } else {
      values_ = source.read(entry.name);
    }
  }

  /// Valid until the next call.
  ConstView slice(Index begin, Index end) {
    if (!packed_) return oriented(values_, request_).slice(0, begin, end);
    return values_ = unpacked_rows(*packed_, begin, end, context_);
  }

 private:
  const PackRequest& request_;
  const Context& context_;
  std::optional<PackedWeight> packed_;
  Tensor values_;
};

/// Adds up how far packed values are from their sources.
class ErrorMeter {
 public:
  void add(const ConstView& source, const PackedWeight& packed, const Context& context) {
    const Index outputs = packed.layout().outputs, slab = slab_rows(packed.layout().inputs);
    for (Index begin = 0; begin < outputs; begin += slab) {
      const Index end = std::min(begin + slab, outputs);
      const Tensor stored = unpacked_rows(packed, begin, end, context);
      Tensor given(DType::f64, stored.shape());
      Tensor difference(DType::f64, stored.shape());
      copy(source.slice(0, begin, end), given, context);
      copy(stored, difference, context);
      sub(difference, given, difference, context);
      error_ += dot(difference, difference, context);
      norm_ += dot(given, given, context);
    }
  }

  double relative_error() const { return error_ == 0 ? 0 : std::sqrt(error_ / norm_); }

 private:
  double error_ = 0;
  double norm_ = 0;
};

bool can_round(DType from, Storage to) {
  if (from == DType::i8 || to == Storage::f64) return false;
  return to == Storage::f32 ? from == DType::f64 : name_of(to) != name_of(from);
}

/// Packs a slab of whole panels at a time. The slabs' scales and zero points, which are few, wait for the
/// end.
double write_packed(SourceRows source, const PackedLayout& layout, PackOptions options,
                    io::EntryWriter& writer, const Context& context) {
  if (packed_size(layout) == 0) return 0;
  options.storage = layout.storage;
  options.scale_type = layout.scale_type;
  // Each slab would factor a calibration again.
  const Index slab = options.calibration ? layout.outputs : slab_rows(layout.inputs);
  std::vector<std::byte> scales, zero_points;
  ErrorMeter meter;
  for (Index begin = 0; begin < layout.outputs; begin += slab) {
    const ConstView rows = source.slice(begin, std::min(begin + slab, layout.outputs));
    const PackedWeight packed = pack(rows, options, context);
    const Panels panels = panels_of(packed);
    std::byte* first_scale = panels.data + panels.count * panels.stride;
    auto* first_zero_point = reinterpret_cast<std::byte*>(panels.zero_points(0));
    writer.append({panels.data, first_scale});
    scales.insert(scales.end(), first_scale, first_zero_point);
    if (layout.has_zero_points)
      std::copy_n(first_zero_point, panels.count * panels.groups * panels.width(),
                  std::back_inserter(zero_points));
    if (can_round(rows.dtype(), layout.storage)) meter.add(rows, packed, context);
  }
  zero_points.resize(static_cast<std::size_t>(round_up(std::ssize(zero_points), cache_line)));
  writer.append(scales);
  writer.append(zero_points);
  return meter.relative_error();
}

io::Record unchanged_record(const ModelState& state, const ModelEntry& entry) {
  if (entry.layout) return io::packed_record(entry.name, *entry.layout);
  if (entry.dtype) return io::plain_record(entry.name, *entry.dtype, entry.shape);
  return state.source_of(entry).record;
}

void write_unchanged(const ModelState& state, const ModelEntry& entry, io::EntryWriter& writer,
                     const Context& context) {
  const io::Record& record = state.source_of(entry).record;
  if (!record.convert) return state.stream_stored(entry, [&](io::Bytes piece) { writer.append(piece); });
  const Scratch contents(record.size);
  state.copy_contents(entry, contents.data(), context);
  writer.append({contents.data(), static_cast<std::size_t>(record.size)});
}

void check_paths(const ModelState& state, const std::string& path) {
  std::error_code missing;
  const auto is_output = [&](const std::string& file) {
    return std::filesystem::equivalent(file, path, missing);
  };
  if (std::ranges::any_of(state.paths, is_output) || state.origin.is_harmed_by_writing(path)) {
    fail(
        ErrorCode::invalid_argument,
        "{}: belongs to the model that is being packed, or lies in its folder and is not Oarlock's; write to "
        "another file",
        path);
  }
  if (io::has_ending(path, ".json"))
    fail(ErrorCode::invalid_argument, "{}: would be taken for an index; write to a .safetensors file", path);
  if (io::has_ending(state.path(), ".safetensors") && io::is_shard(state.path())) {
    fail(ErrorCode::invalid_argument, "{}: is only one shard of a model; name its index or its folder",
         state.path());
  }
}

using Requests = std::map<std::string, PackRequest>;

bool is_plain_stack(const ModelState& state, const ModelEntry& entry) {
  return entry.shape.size() == 3 && !entry.bytes.empty() && entry.scheme.empty() &&
         !state.source_of(entry).record.convert;
}

void write_packed_model(const Model& source, const std::string& path, Metadata metadata,
                        const Requests& requests, const std::function<void(const PackProgress&)>& progress,
                        const Context& context) {
  const ModelState* state = detail::ModelAccess::state(source);
  io::Header header{{}, std::move(metadata)};
  double total_bytes = 0;
  for (const ModelEntry& entry : source.entries()) {
    total_bytes += static_cast<double>(entry.bytes.size());
    if (const auto request = requests.find(entry.name); request == requests.end()) {
      header.records.push_back(unchanged_record(*state, entry));
    } else {
      header.records.push_back(io::packed_record(
          entry.name,
          on_tensor(entry.name, [&] { return plan_layout(source, entry, request->second, context); })));
    }
  }

  double bytes_done = 0;
  io::write_model(path, std::move(header), [&](const ModelEntry& planned, io::EntryWriter& writer) {
    const ModelEntry& entry = source.entry(planned.name);
    PackProgress report{entry.name, {}};
    if (const auto request = requests.find(entry.name); request != requests.end() && planned.layout) {
      report.layout = planned.layout;
      const double error = on_tensor(entry.name, [&, layout = *planned.layout] {
        return write_packed({source, entry, request->second, context}, layout, request->second.options,
                            writer, context);
      });
      if (request->second.options.storage != Storage::exact) report.relative_error = error;
    } else {
      write_unchanged(*state, entry, writer, context);
    }
    bytes_done += static_cast<double>(entry.bytes.size());
    report.share_done = total_bytes == 0 ? 1 : bytes_done / total_bytes;
    if (progress) progress(report);
  });
}

}  // namespace

void pack_model(const Model& source, const std::string& path, const Requests& requests,
                const std::function<void(const PackProgress&)>& progress, const Context& context) {
  Requests for_matrices;
  std::set<std::string> stacks;
  for (const auto& [name, request] : requests) {
    const ModelEntry& entry = source.entry(name);
    if (!is_plain_stack(io::state_in(source), entry)) {
      for_matrices.emplace(name, request);
      continue;
    }
    stacks.insert(name);
    for (Index index = 0; index < entry.shape[0]; ++index)
      for_matrices.emplace(io::name_in_stack(name, index), request);
  }
  Metadata metadata = source.metadata();
  if (const ModelState* state = detail::ModelAccess::state(source)) {
    check_paths(*state, path);
    // They go along, so that the packed file is all that a program needs, and means the same anywhere.
    const Metadata& configs = state->origin.config_files();
    metadata.insert(configs.begin(), configs.end());
  }
  write_packed_model(io::split_stacks(source, stacks), path, std::move(metadata), for_matrices, progress,
                     context);
}

}  // namespace oarlock
