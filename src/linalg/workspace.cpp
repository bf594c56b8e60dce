#include "linalg/workspace.hpp"

#include <algorithm>

namespace oarlock::linalg {
namespace {

// A thread keeps blocks of up to 8 MB from call to call. Each has room for what may follow.
constexpr Index smallest_block = Index{256} << 10;
constexpr Index largest_shared_block = Index{8} << 20;

}  // namespace

void* Workspace::take(Index bytes) {
  bytes = round_up(std::max<Index>(bytes, 1), cache_line);
  if (next_.used > 0 && bytes > blocks_[next_.block].bytes - next_.used) next_ = {next_.block + 1, 0};
  Block& block = blocks_.at(next_.block);
  if (block.bytes < bytes) {
    // Scratch memory is released from the last taken to the first.
    for (std::size_t i = blocks_.size(); i-- > next_.block;) {
      blocks_[i].memory.reset();
      blocks_[i].bytes = 0;
    }
    const Index size = std::max({bytes, smallest_block, 4 * std::min(bytes, largest_shared_block / 4)});
    block.memory.emplace(size);
    block.bytes = size;
  }
  next_.used += bytes;
  return block.memory->data() + next_.used - bytes;
}

}  // namespace oarlock::linalg
