#pragma once

#include <map>
#include <string>
#include <vector>

#include "oarlock/model.hpp"

namespace oarlock::cli {

/// A packed weight, or a matrix of floats that has elements and is not a part of a quantized weight.
bool is_weight(const ModelEntry& entry);
/// By its name.
bool is_embedding_or_output(const ModelEntry& entry);
bool has_groups(Storage storage);

struct PackArguments {
  std::string model;
  std::string output;
  std::string preset;
  std::vector<std::string> storages;  // "NAME" or "PATTERN=NAME"
  std::string scale_type;
  PackOptions options;  // Without those two, or the calibration.
  std::string calibration;
  std::vector<std::string> keep;
  std::vector<std::string> transpose;
};

/// What `oarlock pack` is to do with each tensor.
struct PackPlan {
  explicit PackPlan(const PackArguments& arguments);

  Model source;
  Model calibration;
  std::map<std::string, PackRequest> requests;
};

}  // namespace oarlock::cli
