#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/text.hpp"
#include "weights/panels.hpp"
#include "io/model_state.hpp"
#include "io/writer.hpp"
#include "oarlock/vector.hpp"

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

PackedLayout plan_layout(const Model& source, const ModelEntry& entry, const PackRequest& request,
                         const Context& context) {
  if (entry.shape.size() != 2)
    fail(ErrorCode::shape_mismatch, "pack: it has {} axes but must be 2-D", entry.shape.size());
  if (!entry.dtype || request.options.storage == Storage::exact)
    return packed_layout(oriented(source.read(entry.name), request), request.options, context);
  // Only `exact` looks at the values, so one element can stand for them all.
  const std::complex<double> element;
  const ConstView stand_in(&element, *entry.dtype, Dims(entry.shape), {0, 0});
  return packed_layout(oriented(stand_in, request), request.options, context);
}

/// Adds up how far packed values are from their sources.
class ErrorMeter {
 public:
  void add(const ConstView& source, const PackedWeight& packed, const Context& context) {
    Tensor stored(packed.dtype(), packed.shape());
    Tensor given(DType::f64, packed.shape());
    Tensor difference(DType::f64, packed.shape());
    unpack(packed, stored, context);
    copy(source, given, context);
    copy(stored, difference, context);
    sub(difference, given, difference, context);
    error_ += dot(difference, difference, context);
    norm_ += dot(given, given, context);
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

/// Packs a slab of whole panels at a time. The slabs' scales, which are few, wait for the end.
double write_packed(const ConstView& weight, const PackedLayout& layout, io::EntryWriter& writer,
                    const Context& context) {
  if (packed_size(layout) == 0) return 0;
  const Index slab =
      round_up(ceil_div(elements_per_slab, std::max<Index>(layout.inputs, 1)), kernels::narrow_panel_columns);
  std::vector<std::byte> scales;
  ErrorMeter meter;
  for (Index begin = 0; begin < layout.outputs; begin += slab) {
    const ConstView rows = weight.slice(0, begin, std::min(begin + slab, layout.outputs));
    const PackedWeight packed = pack(rows, {layout.storage, layout.group_size}, context);
    const Panels panels(packed);
    const io::Bytes values = packed.bytes().first(static_cast<std::size_t>(panels.count * panels.stride));
    writer.append(values);
    scales.insert(scales.end(), values.end(), packed.bytes().end());
    if (can_round(weight.dtype(), layout.storage)) meter.add(rows, packed, context);
  }
  writer.append(scales);
  return meter.relative_error();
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
  double total_bytes = 0;
  for (const ModelEntry& entry : source.entries()) {
    total_bytes += static_cast<double>(entry.bytes.size());
    if (const auto request = requests.find(entry.name); request == requests.end()) {
      header.records.push_back({entry, std::ssize(entry.bytes)});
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
        return write_packed(oriented(source.read(entry.name), request->second), layout, writer, context);
      });
      if (request->second.options.storage != Storage::exact) report.relative_error = error;
    } else {
      state->file_of(entry).stream(entry.bytes, [&](io::Bytes piece) { writer.append(piece); });
    }
    bytes_done += static_cast<double>(entry.bytes.size());
    report.share_done = total_bytes == 0 ? 1 : bytes_done / total_bytes;
    if (progress) progress(report);
  });
}

}  // namespace oarlock
