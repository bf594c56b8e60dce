#pragma once

#include <atomic>

#include "core/memory.hpp"
#include "product/plan.hpp"

// Where a kernel's rows of a come from: a itself, one thread's staged copy, or a copy that all share.

namespace oarlock {

struct Rows {
  std::byte* data = nullptr;
  Index stride = 0;
  /// From one depth block to the next.
  Index block_stride = 0;
  /// From one step to the next, or one chunk.
  Index step_stride = 0;

  Rows from(Index row, Index depth_block) const {
    Rows moved = *this;
    moved.data += row * stride + depth_block * block_stride;
    return moved;
  }
};

/// What a staged row of this depth takes.
Index staged_row_bytes(const Product& computed, const Method& method, Index depth);

/// How that many of them lie in `memory`.
Rows staged_rows(const Product& computed, const Method& method, Index rows, Index depth, std::byte* memory);

/// A stager, the inputs that it takes at a time, and the storage of the weight that they will meet.
struct BlockStaging {
  const kernels::Stager& stager;
  Index block;
  Storage storage;
};

/// Takes rows of any layout through a stager, block by block.
void stage_blocks(const BlockStaging& how, const Matrix& from, Index rows, Index depth, const Rows& to,
                  Isa isa);

/// Stages a part's rows over its steps, which begin a depth block: made contiguous, and then as the scheme
/// wants them.
void stage_rows(const Product& computed, const Method& method, const Part& part, const Rows& to, Isa isa);

/// The one staged copy of a that all threads read. They fill it between them, within the waking that
/// multiplies.
class SharedRows {
 public:
  SharedRows(const Product& computed, const Method& method, Isa isa, Arena& arena);

  /// Whether another layer would stage the same rows alike.
  bool serves(const Product& computed, const Method& method) const;

  /// Stages the bands that no thread has taken, and waits for the rest. Those are in the hands of running
  /// threads, so this ends on any executor.
  Rows ready();

 private:
  const Product& product_;
  const Method& method_;
  Rows rows_;
  Isa isa_;
  Index band_;
  std::atomic<Index> taken_ = 0;
  std::atomic<Index> done_ = 0;
};

}  // namespace oarlock
