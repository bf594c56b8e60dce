#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "io/record.hpp"

namespace oarlock::io {

inline constexpr std::string_view fp8_scheme = "fp8", gptq_scheme = "GPTQ", awq_scheme = "AWQ",
                                  mxfp4_scheme = "MXFP4";

/// What a quantized checkpoint's configuration says that its tensors cannot. Whatever is empty, it leaves
/// open.
struct QuantizationConfig {
  /// Whether any file has quantization settings.
  bool is_given = false;
  std::string_view scheme;
  /// All that it states, for the model or for single layers. A group size of -1 is all inputs.
  std::set<Index> bits, group_sizes;
  /// Whether GPTQ's zero points are stored less 1, as in its first format.
  std::optional<bool> lowers_zero_points;
  bool reorders_inputs = false;
  /// Whether fp8 values are divided by their scales.
  bool divides = false;
  /// Whether fp8 scales are said to be one for each output.
  bool scales_outputs = false;
  /// The outputs and inputs that share an fp8 scale.
  std::optional<std::array<Index, 2>> block;
};

/// From the texts of config.json and its like, by name. Refuses a method, setting or value that it does not
/// know, and files that disagree.
QuantizationConfig parse_quantization_config(const Metadata& files);

template <class... Arguments>
[[noreturn]] void refuse_scheme(fmt::string_view format, const Arguments&... arguments) {
  fail(ErrorCode::unsupported, format, arguments...);
}

}  // namespace oarlock::io
