#pragma once

#include <array>

#include "kernels/product/kernels.hpp"

// Kernels that turn f32 into narrow values.

namespace oarlock::kernels {

/// Encodes `lines` lines' worth of one f32 panel. Integer storage divides by its 16 `scales` first.
using Encoder = void (*)(const float* panel, Index lines, const float* scales, void* out);

/// What decides whether values can be stored.
struct Survey {
  bool finite = true;
  bool exact_in_bf16 = true;
  bool exact_in_f16 = true;
  bool overflows_f16 = false;
  bool overflows_bf16 = false;
};

struct EncodingKernels {
  /// By `Storage`.
  std::array<Encoder, formats.size()> encoders;
  /// Takes `steps` steps of an f32 panel into account.
  void (*survey)(const float* panel, Index steps, Survey& survey);
  /// Keeps the value of largest magnitude of each of a panel's 16 columns.
  void (*find_extremes)(const float* panel, Index steps, float* extremes);
  /// Copies contiguous rows of f32 to contiguous rows of bf16 or f16.
  void (*copy_to_halves)(const PanelCopy& copy, DType half);
};

OARLOCK_DECLARE_KERNELS(EncodingKernels, encoding_kernels)

inline Encoder encoder(Isa isa, Storage storage) {
  return encoding_kernels(isa).encoders[static_cast<std::size_t>(storage)];
}

}  // namespace oarlock::kernels
