#pragma once

#include "attention/block_walk.hpp"
#include "kernels/attention/products.hpp"
#include "kernels/attention/staging.hpp"

namespace oarlock {

/// Presents a band's blocks as the right operands of attention's two products: where they lie if few rows
/// will meet them, or else staged.
class KeyBlock {
 public:
  struct Side {
    kernels::Operand operand;
    /// What to prefetch while it is multiplied.
    kernels::Ahead ahead;
    void (*multiply)(const kernels::BlockProduct&);
  };

  /// With `is_editable`, values are always staged.
  KeyBlock(const Attention& attention, const Band& band, const Machine& machine, bool is_editable,
           Arena& arena);

  void open(Index block, Index head);

  /// Makes the f32 values whose weight is 0 count for nothing, even if they are not finite.
  void erase_unweighted(const float* weights, kernels::Range range) const;

  /// Rounds up to a block of f32 rows in place, as it does keys, and writes their scales.
  void round_as_keys(const Matrix& rows, Index count, float* scales) const;

  Side keys{};
  Side values{};

 private:
  bool can_read_values_in_place(const BlockPlace& place) const;
  kernels::Ahead share_with_staging(Side& side) const;
  void open_page(const BlockPlace& place, Index head, bool stages_values);
  void open_rows(const BlockPlace& place, Index head, bool stages_values);
  Matrix gathered(const KeySource& source, const BlockPlace& place, Index head) const;

  const Attention& attention_;
  const Band& band_;
  const Machine& machine_;
  const kernels::AttentionProducts& products_;
  const kernels::StagingKernels& stagers_;
  bool is_editable_;
  BlockWalk walk_;
  kernels::Staging wide_keys_;
  kernels::Staging wide_values_;
  kernels::Staging short_keys_;
  kernels::Staging short_values_;
  std::byte* gathered_ = nullptr;
};

}  // namespace oarlock
