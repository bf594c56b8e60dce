#pragma once

#include <array>

#include "kernels/product/kernels.hpp"

// The schemes of narrow weights whose sums are f32.

namespace oarlock::kernels {

/// These have the bits of an f32 weight of the same values.
struct NarrowSchemes {
  /// Decodes in registers, for contiguous rows of a and a depth of whole lines.
  Scheme decoding;
  /// Unpacks into f32 panels.
  Scheme decoded_once;
  Scheme backward_dots;
  Scheme backward_tiles;

  const Scheme& for_rows(Index rows, const Format& format) const {
    return rows <= format.most_rows_to_decode ? decoding : decoded_once;
  }
};

struct NarrowKernels {
  /// By `Storage`. The second are for groups with a zero point or an offset.
  std::array<NarrowSchemes, formats.size()> plain, shifted;
  /// For bf16 arithmetic: the schemes of bf16 on rounded rows, and one that needs `has_bf16_dot_product`.
  NarrowSchemes rounding_to_bf16;
  Scheme fused_bf16;
};

OARLOCK_DECLARE_KERNELS(NarrowKernels, narrow_kernels)

inline const NarrowSchemes& narrow_schemes(Isa isa, const PackedLayout& layout) {
  const NarrowKernels& all = narrow_kernels(isa);
  return (is_shifted(layout) ? all.shifted : all.plain)[static_cast<std::size_t>(layout.storage)];
}

}  // namespace oarlock::kernels
