#pragma once

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace oarlock::test {

namespace fs = std::filesystem;

inline std::string contents_of(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

class Files : public ::testing::Test {
 protected:
  ~Files() override { fs::remove_all(folder); }

  std::ptrdiff_t files_in_folder() const { return std::distance(fs::directory_iterator(folder), {}); }

  const fs::path folder = [] {
    std::string pattern = fs::temp_directory_path() / "oarlock é XXXXXX";
    return std::string(mkdtemp(pattern.data()));
  }();
  const std::string path = folder / "model.safetensors";
  const std::string other_path = folder / "other.safetensors";
  const Tensor matrix = random_tensor(DType::f32, {37, 70}, 1);
  const PackedWeight packed = pack(matrix);
};

}  // namespace oarlock::test
