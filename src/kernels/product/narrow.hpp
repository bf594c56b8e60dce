#pragma once

#include <array>

#include "kernels/product/kernels.hpp"
#include "kernels/product/storage.hpp"

// Kernels for weights narrower than f32. A line still serves 16 columns, and so holds several steps of depth.
// docs/file-format.md gives each layout.

namespace oarlock::kernels {

struct NarrowKernels {
  /// Widens the weights in registers, with the bits of the f32 kernel. The depth is whole lines, and a's rows
  /// are contiguous. Null if the storage must be widened first.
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
  bool overflows_bf16 = false;
};

struct StorageKernels {
  /// By `Storage`. The second are for groups with a zero point or an offset.
  std::array<NarrowKernels, storage_formats.size()> plain, shifted;
  /// Takes `steps` steps of an f32 panel into account.
  void (*survey)(const float* panel, Index steps, Survey& survey);
  /// Keeps the value of largest magnitude of each of a panel's 16 columns.
  void (*find_extremes)(const float* panel, Index steps, float* extremes);
  /// Rounds `count` values, a multiple of 16, to bf16 in place.
  void (*round_to_bf16)(float* values, Index count);
  /// Narrows contiguous rows of f32 to contiguous rows of bf16 or f16.
  void (*narrow_rows)(const PanelCopy& copy, DType half);
};

OARLOCK_DECLARE_KERNELS(StorageKernels, storage_kernels)

inline const NarrowKernels& narrow_kernels(Isa isa, const PackedLayout& layout) {
  const StorageKernels& all = storage_kernels(isa);
  return (is_shifted(layout) ? all.shifted : all.plain)[static_cast<std::size_t>(layout.storage)];
}

}  // namespace oarlock::kernels
