#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "io/model_state.hpp"
#include "io/safetensors/float8.hpp"
#include "io/safetensors/header.hpp"
#include "io/writer.hpp"
#include "oarlock/vector.hpp"
#include "weights/panels.hpp"

namespace oarlock {
namespace {

constexpr Index elements_per_slab = Index{1} << 18;

/// Puts the tensor's name before whatever `work` objects to in it.
template <class Work>
auto on_tensor(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io) throw;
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
    fail(ErrorCode::shape_mismatch, "pack: it has {} axes but must be 2-D", entry.shape.size());
  const std::optional<DType> dtype = dtype_when_read(entry);
  if (!dtype || request.options.storage == Storage::exact || request.options.scale_type == ScaleType::f16)
    return packed_layout(oriented(source.read(entry.name), request), request.options, context);
  // Only `exact` and f16 scales look at the values, so one element can stand for them all.
  const std::complex<double> element;
  const ConstView stand_in(&element, *dtype, Dims(entry.shape), {0, 0});
  return packed_layout(oriented(stand_in, request), request.options, context);
}

Index slab_rows(Index inputs) {
  return round_up(ceil_div(elements_per_slab, std::max<Index>(inputs, 1)), kernels::narrow_panel_columns);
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
      packed_ = detail::ModelAccess::state(source)->passing_weight(entry, context);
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
    const Panels panels(packed);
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
  if (!record.convert)
    return state.file_of(entry).stream(entry.bytes, [&](io::Bytes piece) { writer.append(piece); });
  const Scratch contents(record.size);
  state.copy_out(entry, contents.data(), context);
  writer.append({contents.data(), static_cast<std::size_t>(record.size)});
}

/// A checkpoint's config.json goes with it, so that the packed file is all that a program needs.
void keep_config(const ModelState& state, Metadata& metadata) {
  constexpr const char* name = "config.json";
  const std::filesystem::path path = std::filesystem::path(state.path).replace_filename(name);
  if (std::error_code absent; metadata.contains("general.architecture") || !is_regular_file(path, absent))
    return;
  const io::FileBytes file = io::map_file(path);
  if (io::suits_metadata(file.bytes))
    metadata.try_emplace(name, reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
}

void refuse_to_replace_source(const ModelState& state, const std::string& path) {
  std::error_code missing;
  const auto is_output = [&](const std::string& file) {
    return std::filesystem::equivalent(file, path, missing);
  };
  if (is_output(state.path) || std::ranges::any_of(state.files, is_output, &io::FileBytes::path))
    fail(ErrorCode::invalid_argument, "{}: is the model that is being packed; write to another file", path);
}

}  // namespace

void pack_model(const Model& source, const std::string& path,
                const std::map<std::string, PackRequest>& requests,
                const std::function<void(const PackProgress&)>& progress, const Context& context) {
  for (const auto& [name, request] : requests) source.entry(name);
  const ModelState* state = detail::ModelAccess::state(source);
  if (state != nullptr) refuse_to_replace_source(*state, path);

  io::Header header{{}, source.metadata()};
  if (state != nullptr) keep_config(*state, header.metadata);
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
    state->check_data(entry);  // Fresh checksums must not vouch for data that was already damaged.
    PackProgress report{entry.name, {}};
    if (const auto request = requests.find(entry.name); request != requests.end() && planned.layout) {
      report.layout = planned.layout;
      const double error = on_tensor(entry.name, [&, layout = *planned.layout] {
        return write_packed({source, entry, request->second, context}, layout, request->second.options,
                            writer, context);
      });
      state->file_of(entry).release(entry.bytes);
      if (request->second.options.storage != Storage::exact) report.relative_error = error;
    } else {
      write_unchanged(*state, entry, writer, context);
    }
    bytes_done += static_cast<double>(entry.bytes.size());
    report.share_done = total_bytes == 0 ? 1 : bytes_done / total_bytes;
    if (progress) progress(report);
  });
}

}  // namespace oarlock
