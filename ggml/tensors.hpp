#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "host.hpp"
#include "oarlock/view.hpp"

// ggml's tensors as Oarlock sees them. ggml lists axes from the innermost, and its strides count bytes.

namespace oarlock::ggml {

using Index = std::int64_t;
using Node = ggml_tensor;

struct ByteRange {
  std::byte* begin;
  std::byte* end;

  std::size_t size() const { return static_cast<std::size_t>(end - begin); }
  bool meets(const ByteRange& other) const { return begin < other.end && other.begin < end; }
  friend bool operator==(const ByteRange&, const ByteRange&) = default;
};

inline std::byte* address_in(const Node& tensor, Index row = 0, Index matrix = 0, Index batch = 0) {
  return static_cast<std::byte*>(tensor.data) + row * tensor.nb[1] + matrix * tensor.nb[2] +
         batch * tensor.nb[3];
}

inline ByteRange bytes_of(const Node& tensor) {
  return {address_in(tensor), address_in(tensor) + ggml_nbytes(&tensor)};
}

/// The tensor that owns a view's memory.
inline const Node& root_of(const Node& tensor) {
  return tensor.view_src != nullptr ? *tensor.view_src : tensor;
}

inline bool is_f32(const Node& tensor) { return tensor.type == GGML_TYPE_F32; }
inline bool is_float(const Node& tensor) {
  return is_f32(tensor) || tensor.type == GGML_TYPE_F16 || tensor.type == GGML_TYPE_BF16;
}
inline bool has_whole_rows(const Node& tensor) { return tensor.nb[0] == ggml_type_size(tensor.type); }
inline bool is_matrix(const Node& tensor) { return tensor.ne[2] * tensor.ne[3] == 1; }
inline bool is_token_embedding(const Node& tensor) {
  return tensor.name == std::string_view("token_embd.weight");
}
inline bool have_one_shape(const Node& a, const Node& b) { return std::ranges::equal(a.ne, b.ne); }

/// Whether each axis has the length of `whole`'s, or 1. ggml can also tile an axis, which a stride cannot.
inline bool broadcasts_to(const Node& tensor, const Node& whole) {
  return std::ranges::equal(tensor.ne, whole.ne,
                            [](Index own, Index full) { return own == 1 || own == full; });
}

inline bool are_apart(const Node& a, const Node& b) { return !bytes_of(a).meets(bytes_of(b)); }
inline bool are_same(const Node& a, const Node& b) {
  return a.data == b.data && a.type == b.type && have_one_shape(a, b) && std::ranges::equal(a.nb, b.nb);
}
inline bool are_same_or_apart(const Node& a, const Node& b) { return are_same(a, b) || are_apart(a, b); }

/// For a tensor of floats or of i32.
inline DType dtype_in(const Node& tensor) {
  switch (tensor.type) {
    case GGML_TYPE_F16: return DType::f16;
    case GGML_TYPE_BF16: return DType::bf16;
    case GGML_TYPE_I32: return DType::i32;
    default: return DType::f32;
  }
}

inline Index stride_in(const Node& tensor, int axis) {
  const bool is_half = tensor.type == GGML_TYPE_F16 || tensor.type == GGML_TYPE_BF16;
  return static_cast<Index>(tensor.nb[axis] >> (is_half ? 1 : 2));
}

/// [batches, matrices, rows, columns]
inline View view_of(const Node& tensor) {
  return {tensor.data,
          dtype_in(tensor),
          {tensor.ne[3], tensor.ne[2], tensor.ne[1], tensor.ne[0]},
          {stride_in(tensor, 3), stride_in(tensor, 2), stride_in(tensor, 1), stride_in(tensor, 0)}};
}

inline View matrix_of(const Node& tensor, Index matrix = 0, Index batch = 0) {
  return {address_in(tensor, 0, matrix, batch),
          dtype_in(tensor),
          {tensor.ne[1], tensor.ne[0]},
          {stride_in(tensor, 1), stride_in(tensor, 0)}};
}

inline View row_of(const Node& tensor, Index row = 0, Index matrix = 0, Index batch = 0) {
  return {address_in(tensor, row, matrix, batch), dtype_in(tensor), {tensor.ne[0]}, {stride_in(tensor, 0)}};
}

/// An element of a tensor of i32 or i64.
inline Index index_in(const Node& indices, Index column, Index row = 0, Index matrix = 0) {
  const void* element = address_in(indices, row, matrix) + column * indices.nb[0];
  return indices.type == GGML_TYPE_I64 ? *static_cast<const std::int64_t*>(element)
                                       : *static_cast<const std::int32_t*>(element);
}

inline float float_parameter(const Node& node, int position) {
  return std::bit_cast<float>(node.op_params[position]);
}

}  // namespace oarlock::ggml
