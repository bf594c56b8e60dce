#pragma once

#include "product/plan.hpp"

namespace oarlock {

/// A block of a product's right operand.
struct Window {
  Index step;
  Index depth;
  Index column;
  Index columns;
};

/// Presents the right operand to the kernels block by block: where it lies if they can read it so, or else
/// staged.
class RightOperand {
 public:
  RightOperand(const Product& product, const Method& method, Isa isa)
      : product_(product),
        method_(method),
        isa_(isa),
        kernels_(kernels::product_kernels(isa, product.sums())) {}

  /// The scratch that blocks of up to this size need.
  static Index scratch_bytes(const Product& product, const Method& method, Index depth, Index columns);

  /// Sets the block's right operand, and returns the kernel for it.
  kernels::BlockKernel attach(kernels::Block& block, const Window& window, std::byte* scratch);

  /// The memory that `attach` and the kernel will read.
  kernels::Region region(const Window& window) const;

 private:
  kernels::BlockKernel attach_matrix(kernels::Block& block, const Window& window, std::byte* scratch) const;
  kernels::BlockKernel attach_forward(kernels::Block& block, const Window& window, std::byte* scratch);
  kernels::BlockKernel attach_backward(kernels::Block& block, const Window& window, std::byte* scratch) const;
  kernels::BlockKernel point_at(kernels::Block& block, const void* b, Index line_stride,
                                Index panel_stride) const;

  const Product& product_;
  const Method& method_;
  Isa isa_;
  const kernels::ProductKernels& kernels_;
  kernels::Groups groups_;
};

}  // namespace oarlock
