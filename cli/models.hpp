#pragma once

#include <string>
#include <vector>

#include "oarlock/model.hpp"

namespace oarlock::cli {

/// A packed weight, or a matrix of f64, f32, bf16 or f16 that has elements.
bool is_weight(const ModelEntry& entry);

struct PackArguments {
  std::string model;
  std::string output;
  PackOptions options;
  std::vector<std::string> keep;
  std::vector<std::string> transpose;
};

void pack_command(const PackArguments& arguments);
void inspect_command(const std::string& path, bool verify);

}  // namespace oarlock::cli
