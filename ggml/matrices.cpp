#include "matrices.hpp"

#include <cstring>
#include <vector>

#include "buffer.hpp"
#include "oarlock/gguf.hpp"
#include "workspace.hpp"

namespace oarlock::ggml {
namespace {

GgufMatrix gguf_matrix_of(const Node& tensor) { return {tensor.type, tensor.ne[1], tensor.ne[0]}; }

/// Packs into `memory`, or if that is empty into the weight's own.
PackedWeight pack_matrix(Node tensor, const std::byte* bytes, Index matrix, std::span<std::byte> memory,
                         const Context& context) {
  tensor.data = const_cast<std::byte*>(bytes);
  tensor.data = address_in(tensor, 0, matrix % tensor.ne[2], matrix / tensor.ne[2]);
  if (is_float(tensor))
    return memory.empty() ? pack(matrix_of(tensor), {}, context)
                          : pack_into(matrix_of(tensor), memory, {}, context);
  const std::size_t row_bytes = ggml_row_size(tensor.type, tensor.ne[0]);
  if (tensor.nb[1] == row_bytes)
    return pack_gguf(gguf_matrix_of(tensor), {address_in(tensor), tensor.ne[1] * row_bytes}, memory, context);
  std::vector<std::byte> rows(tensor.ne[1] * row_bytes);
  for (Index row = 0; row < tensor.ne[1]; ++row)
    std::memcpy(&rows[row * row_bytes], address_in(tensor, row), row_bytes);
  return pack_gguf(gguf_matrix_of(tensor), rows, memory, context);
}

}  // namespace

bool can_pack(const Node& tensor) {
  return !ggml_is_empty(&tensor) &&
         (is_float(tensor) || (has_whole_rows(tensor) && gguf_layout(gguf_matrix_of(tensor))));
}

Stack::Stack(const Node& tensor, const std::byte* bytes, Arena& arena) : source_(tensor) {
  const std::size_t size =
      GGML_PAD(packed_size(gguf_layout(gguf_matrix_of(tensor)).value_or(PackedLayout{})), 64);
  const Index count = tensor.ne[2] * tensor.ne[3];
  memory_ = arena.take(size * count);
  weights_.reserve(count);
  for (Index matrix = 0; matrix < count; ++matrix)
    weights_.push_back(
        pack_matrix(tensor, bytes, matrix, {memory_.get() + matrix * size, size}, one_thread()));
}

bool Stack::is_of(const Node& tensor) const { return are_same(source_, tensor); }

void Stack::unpack(std::byte* bytes) const {
  const std::size_t size = source_.ne[1] * ggml_row_size(source_.type, source_.ne[0]);
  for (Index matrix = 0; matrix < source_.ne[2] * source_.ne[3]; ++matrix)
    unpack_gguf(weights_[matrix], source_.type, {bytes + matrix * size, size}, one_thread());
}

Matrices::Matrices(const Node& tensor) : tensor_(&tensor) {
  Buffer* buffer = Buffer::of(tensor);
  if (buffer != nullptr) stack_ = buffer->packed(tensor);
  if (buffer != nullptr && stack_ == nullptr) buffer->prepare_to_read(tensor);
}

PackedWeight Matrices::at(Index matrix, const Context& context) const {
  if (stack_ == nullptr) return pack_matrix(*tensor_, address_in(*tensor_), matrix, {}, context);
  const PackedWeight& weight = stack_->weights()[matrix];
  return PackedWeight::borrow(weight.bytes(), weight.layout());
}

std::span<const PackedWeight> Matrices::all(std::vector<PackedWeight>& kept, const Context& context) const {
  if (stack_ != nullptr) return stack_->weights();
  for (Index matrix = 0; matrix < tensor_->ne[2] * tensor_->ne[3]; ++matrix)
    kept.push_back(at(matrix, context));
  return kept;
}

}  // namespace oarlock::ggml
