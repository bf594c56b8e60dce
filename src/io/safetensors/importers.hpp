#pragma once

#include <array>
#include <vector>

#include "io/safetensors/quantization_config.hpp"

namespace oarlock::io {

/// The tensors that make up one weight.
struct QuantizedLayer {
  std::string_view scheme;
  /// That of the weight, were it not quantized.
  std::string name;
  const ModelEntry* values;
  const ModelEntry* scales;
  /// In the order of the scheme's list; null for those that the file lacks.
  std::array<const ModelEntry*, 3> others;
};

/// Each checks the layer, and gives a record that converts it on demand. A stack gives one for each matrix.
std::vector<Record> import_fp8(const Model& model, const QuantizedLayer& layer,
                               const QuantizationConfig& config);
std::vector<Record> import_mxfp4(const Model& model, const QuantizedLayer& layer,
                                 const QuantizationConfig& config);
Record import_gptq(const Model& model, const QuantizedLayer& layer, const QuantizationConfig& config);
Record import_awq(const Model& model, const QuantizedLayer& layer, const QuantizationConfig& config);

}  // namespace oarlock::io
