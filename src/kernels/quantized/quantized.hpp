#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/product/kernels.hpp"
#include "kernels/product/storage.hpp"

// Kernels that multiply quantized activations by quantized weights, a run of inputs at a time. A run lies in
// one group of each, and its integer sum is exact. docs/numerics.md gives the order of operations.
//
// A staged row of activations is a sequence of 32-bit words: its unit, and then for each run
//
//   the sum's start, the integers, their scale, their sum times that scale
//
// A block's depth counts steps, each of one word of integers.

namespace oarlock::kernels {

/// The int8 activations that share a scale.
inline constexpr int activation_group = 32;

/// How a weight wants its activations staged. Weights with equal forms can share them.
struct StagedForm {
  Storage storage = Storage::as_given;
  /// The inputs of one run.
  int run = 0;
  /// x86 without VNNI takes a byte's magnitude and its sign in a word each.
  int words_per_step = 1;

  static constexpr int words_around_run = 3;

  constexpr int inputs_per_step() const { return storage == Storage::int16 ? 2 : 4; }
  constexpr int words_per_run() const { return run / inputs_per_step() * words_per_step + words_around_run; }
  constexpr Index row_bytes(Index inputs) const {
    return 4 * (1 + round_up(inputs, std::max(run, activation_group)) / run * words_per_run());
  }
  friend bool operator==(const StagedForm&, const StagedForm&) = default;
};

/// int6 takes short runs, as 16 bits must hold the sums of its pairs.
constexpr int run_for(Storage storage, Index group_size) {
  if (storage == Storage::int16) return static_cast<int>(group_size);
  const Index most = storage == Storage::int6 ? activation_group / 2 : activation_group;
  return static_cast<int>(group_size == 0 ? most : std::min(most, group_size & -group_size));
}

constexpr StagedForm staged_form(const PackedLayout& layout, Isa isa, bool has_dot_product) {
  const bool splits_signs = layout.storage == Storage::int8 && isa >= Isa::avx2 && !has_dot_product;
  return {layout.storage, run_for(layout.storage, layout.group_size), splits_signs ? 2 : 1};
}

/// Contiguous rows of f32, and where each goes. For int16 they are one run long at most.
struct RowsToStage {
  const float* from;
  Index from_stride;
  Index rows;
  Index inputs;
  int run;
  void* to;
  Index to_stride;
};

struct QuantizedKernels {
  void (*stage)(const RowsToStage& rows);
  BlockKernel multiply;
};

/// By `Storage`.
using QuantizedTable = std::array<QuantizedKernels, storage_formats.size()>;
OARLOCK_DECLARE_KERNELS(QuantizedTable, by_plain_instructions)
/// These need `has_byte_dot_product`.
OARLOCK_DECLARE_KERNELS(QuantizedTable, by_dot_products)

inline const QuantizedKernels& quantized_kernels(Storage storage, Isa isa, bool has_dot_product) {
  return (has_dot_product ? by_dot_products(isa)
                          : by_plain_instructions(isa))[static_cast<std::size_t>(storage)];
}

}  // namespace oarlock::kernels
