#pragma once

#include <ggml.h>

#include <cstring>
#include <stdexcept>
#include <vector>

#include "product_data.hpp"

namespace bench {

inline ggml_type ggml_type_named(const std::string& name) {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    if (name == ggml_type_name(static_cast<ggml_type>(type))) return static_cast<ggml_type>(type);
  }
  throw std::invalid_argument("ggml has no type " + name);
}

/// The weight as a GGUF file holds it. Quantizing takes far longer than timing, so a few outputs are
/// quantized and then repeated, here and in `d`.
inline std::vector<char> quantize_weight(const ProductData& d, ggml_type type) {
  const Index period = std::min<Index>(d.n, 61);
  const std::size_t row_size = ggml_row_size(type, d.k);
  std::vector<char> bytes(row_size * d.n);
  ggml_quantize_chunk(type, d.b<float>(), bytes.data(), 0, period, d.k, nullptr);
  for (Index row = period; row < d.n; ++row) {
    std::memcpy(&bytes[row * row_size], &bytes[row % period * row_size], row_size);
    std::memcpy(d.b<float>() + row * d.k, d.b<float>() + row % period * d.k, d.k * sizeof(float));
  }
  return bytes;
}

}  // namespace bench
