#include "core/memory.hpp"
#include "io/gguf/types.hpp"
#include "oarlock/gguf.hpp"
#include "threads/parallel.hpp"
#include "weights/encode.hpp"
#include "weights/rows.hpp"

namespace oarlock {
namespace {

constexpr double restored_per_thread = 8192;

const io::gguf::Type& type_of_weight(const char* operation, std::uint32_t number) {
  const io::gguf::Type& type = io::gguf::type_numbered(number, text("{}: the matrix", operation));
  if (!type.makes_weights()) fail(ErrorCode::unsupported, "{}: {} makes no weight", operation, type.name);
  return type;
}

PackedLayout checked_layout(const char* operation, const io::gguf::Type& type, Index outputs, Index inputs) {
  const PackedLayout layout = type.layout_for(outputs, inputs);
  packed_size(layout);
  if (inputs % type.block_elements != 0) {
    fail(ErrorCode::shape_mismatch, "{}: a row of {} is not whole blocks of {}, which hold {}", operation,
         inputs, type.name, type.block_elements);
  }
  return layout;
}

void check_stored_rows(const Checks& check, const io::gguf::Type& type, const PackedWeight& weight,
                       io::Bytes rows) {
  const Index bytes = weight.layout().outputs * type.row_bytes(weight.layout().inputs);
  if (std::ssize(rows) != bytes) {
    fail(ErrorCode::shape_mismatch, "{}: the rows have {} bytes, but {} in {} takes {}", check.operation(),
         rows.size(), weight.shape(), type.name, bytes);
  }
  check_apart(check, weight, "the rows", ConstView(rows.data(), DType::u8, {bytes}));
}

}  // namespace

std::optional<PackedLayout> gguf_layout(const GgufMatrix& matrix) {
  const io::gguf::Type* type = io::gguf::find_type(matrix.type);
  if (type == nullptr || !type->makes_weights()) return {};
  return checked_layout("gguf_layout", *type, matrix.outputs, matrix.inputs);
}

PackedWeight pack_gguf(const GgufMatrix& matrix, std::span<const std::byte> rows, std::span<std::byte> memory,
                       const Context& context) {
  constexpr Checks check("pack_gguf");
  const io::gguf::Type& type = type_of_weight(check.operation(), matrix.type);
  const PackedLayout layout = checked_layout(check.operation(), type, matrix.outputs, matrix.inputs);
  PackedWeight weight =
      memory.data() == nullptr ? allocate_weight(layout) : weight_in(check.operation(), memory, layout);
  check_stored_rows(check, type, weight, rows);
  if (!rows.empty()) io::gguf::convert_rows(type, rows, panels_of(weight), 0, context);
  return weight;
}

void unpack_gguf(const PackedWeight& weight, std::uint32_t type_number, std::span<std::byte> rows,
                 const Context& context) {
  constexpr Checks check("unpack_gguf");
  const ContextState& state = state_of(context);
  const io::gguf::Type& type = type_of_weight(check.operation(), type_number);
  const Index outputs = weight.layout().outputs, inputs = weight.layout().inputs;
  if (weight.layout() != checked_layout(check.operation(), type, outputs, inputs))
    fail(ErrorCode::type_mismatch, "unpack_gguf: the weight does not have the layout of {}", type.name);
  check_stored_rows(check, type, weight, rows);
  if (rows.empty()) return;
  const Panels panels = panels_of(weight);
  const View plain = type.dtype ? View(rows.data(), *type.dtype, weight.shape()) : View();
  const int threads = threads_for(state, static_cast<double>(rows.size()), restored_per_thread);
  parallel_ranges(state, threads, outputs, panels.width(), [&](Index begin, Index end) {
    const Scratch widened(plain ? panels.width() * inputs * Index{sizeof(float)} : 0);
    for (Index row = begin; !plain && row < end; ++row)
      type.restore_row(panels, row, rows.data() + row * type.row_bytes(inputs));
    for (Index row = begin; plain && row < end; row += panels.width()) {
      const Matrix floats{widened.data(), DType::f32, inputs, 1};
      const Index count = std::min(panels.width(), end - row);
      read_rows(panels, row, count, floats, state.isa);
      copy_matrix(state.isa, floats, Matrix::of(plain).from(row, 0), count, inputs);
    }
  });
}

}  // namespace oarlock
