#pragma once

#include <cstdint>
#include <vector>

#include "tensors.hpp"

namespace oarlock::ggml {

/// When each row of a cache was last written. llama.cpp puts a token in any free cell, so a sequence's cells
/// are in an order that depends on the other sequences, but they were written in the order of its tokens.
class WriteOrder {
 public:
  explicit WriteOrder(const Node& cache)
      : bytes_(bytes_of(cache)), row_bytes_(static_cast<Index>(cache.nb[1])), times_(ggml_nrows(&cache)) {}

  void note(ByteRange written) {
    const Index end = row_at(std::min(written.end, bytes_.end) - 1) + 1;
    for (Index row = row_at(std::max(written.begin, bytes_.begin)); row < end; ++row) times_[row] = ++now_;
  }

  /// 0 if the row that holds the address was never written.
  std::uint64_t time_of(const std::byte* address) const { return times_[row_at(address)]; }

 private:
  Index row_at(const std::byte* address) const { return (address - bytes_.begin) / row_bytes_; }

  ByteRange bytes_;
  Index row_bytes_;
  std::vector<std::uint64_t> times_;
  std::uint64_t now_ = 0;
};

}  // namespace oarlock::ggml
