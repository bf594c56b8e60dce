#pragma once

#include <map>
#include <string>
#include <vector>

#include "oarlock/model.hpp"
#include "weight_roles.hpp"

namespace oarlock::cli {

inline bool has_groups(Storage storage) { return traits_of(storage).has_groups; }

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
  Vocabulary vocabulary;
  std::map<std::string, PackRequest> requests;
  /// What gets more bits than the storage that was asked for: for each reason, the names.
  std::map<std::string, std::vector<std::string>> spared;
};

}  // namespace oarlock::cli
