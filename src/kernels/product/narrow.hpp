#pragma once

#include "kernels/product/kernels.hpp"
#include "oarlock/packed.hpp"

// Kernels for weights narrower than f32. A line still serves 16 columns, and so holds several steps of depth.
// docs/file-format.md gives each layout.

namespace oarlock::kernels {

inline constexpr Index narrow_panel_columns = 16;

/// The steps of depth in one line.
constexpr Index steps_per_line(Storage storage) {
  switch (storage) {
    case Storage::bf16:
    case Storage::f16: return 2;
    case Storage::int8: return 4;
    case Storage::int4: return 8;
    default: return 1;
  }
}

struct NarrowKernels {
  /// Widens the weights in registers, with the bits of the f32 kernel. The depth is whole lines, and a's rows
  /// are contiguous.
  BlockKernel multiply;
  /// Widens the block's right operand, in whole lines and whole panels, into contiguous f32 panels.
  void (*widen)(const Block& block, float* panels, Index panel_stride);
  /// Narrows `lines` lines' worth of one f32 panel. Quantized storage divides by its 16 `scales` first.
  void (*narrow)(const float* panel, Index lines, const float* scales, void* out);
};

/// What decides whether values can be stored.
struct Survey {
  bool finite = true;
  bool exact_in_bf16 = true;
  bool exact_in_f16 = true;
  bool overflows_f16 = false;
};

struct StorageKernels {
  NarrowKernels bf16, f16, int8, int4, int8_with_zero_points, int4_with_zero_points;
  /// Takes `steps` steps of an f32 panel into account.
  void (*survey)(const float* panel, Index steps, Survey& survey);
  /// Keeps the value of largest magnitude of each of a panel's 16 columns.
  void (*find_extremes)(const float* panel, Index steps, float* extremes);
  /// Rounds `count` values, a multiple of 16, to bf16 in place.
  void (*round_to_bf16)(float* values, Index count);
};

OARLOCK_DECLARE_KERNELS(StorageKernels, storage_kernels)

inline const NarrowKernels& narrow_kernels(Isa isa, const PackedLayout& layout) {
  const StorageKernels& all = storage_kernels(isa);
  switch (layout.storage) {
    case Storage::bf16: return all.bf16;
    case Storage::f16: return all.f16;
    case Storage::int8: return layout.has_zero_points ? all.int8_with_zero_points : all.int8;
    default: return layout.has_zero_points ? all.int4_with_zero_points : all.int4;
  }
}

}  // namespace oarlock::kernels
