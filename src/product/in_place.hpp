#pragma once

#include "kernels/product/narrow_dots.hpp"
#include "product/plan.hpp"

namespace oarlock {

/// A part of a product that one call of a kernel computes, with everything but its addresses worked out.
class InPlaceProduct {
 public:
  /// `c` gives the strides of the output.
  InPlaceProduct(const Product& computed, const Method& method, const Part& part, const Matrix& c,
                 const kernels::Epilogue& epilogue, bool reversed, Isa isa);

  void run(const kernels::Repeats& repeats) const { kernel_(block_, repeats); }

 private:
  kernels::Block block_;
  kernels::BatchKernel kernel_;
};

inline InPlaceProduct::InPlaceProduct(const Product& computed, const Method& method, const Part& part,
                                      const Matrix& c, const kernels::Epilogue& epilogue, bool reversed,
                                      Isa isa) {
  const kernels::ProductKernels& kernels = kernels::product_kernels(isa, computed.c.dtype);
  const Panels* packed = computed.packed;
  // One by one, since g++ clears an aggregate with an instruction that takes long to start.
  block_.rows = part.rows;
  block_.columns = part.columns;
  block_.depth = computed.k;
  block_.a_row_stride = computed.a.row_bytes();
  block_.a_step_stride = computed.a.column_bytes();
  block_.b_line_stride = packed != nullptr ? cache_line : computed.b.row_bytes();
  block_.b_panel_stride = packed != nullptr ? packed->stride : cache_line;
  block_.b_column_stride = computed.b.column_bytes();
  block_.c_row_stride = c.row_bytes();
  block_.c_column_stride = c.column_bytes();
  block_.epilogue = epilogue;
  block_.depth_block = method.depth_block;
  block_.prefetches_near = method.prefetches_near;
  block_.reversed = reversed;
  switch (method.path) {
    case Path::tiny: kernel_ = kernels.tiny_kernel(block_); break;
    case Path::one_row: kernel_ = kernels.repeat_one_row; break;
    case Path::thin_row: kernel_ = kernels.repeat_thin_row; break;
    case Path::transposed_row: kernel_ = kernels.repeat_transposed_row; break;
    case Path::complex: kernel_ = kernels.repeat_complex; break;
    case Path::by_column: {
      const kernels::NarrowDotKernels& bytes = kernels::narrow_dot_kernels(isa);
      kernel_ = computed.a.dtype == DType::u8   ? bytes.unsigned_by_column
                : computed.b.dtype == DType::u8 ? bytes.by_unsigned_column
                                                : bytes.signed_by_column;
      break;
    }
    case Path::dots:
      block_.b_line_stride = block_.b_column_stride;
      kernel_ = kernels.repeat_dots;
      break;
    case Path::tiles:
    case Path::bf16_dots:
    case Path::integers:
    case Path::quantized: kernel_ = method.stages_b ? kernels.repeat_transposed_tiles : kernels.repeat_tiles;
  }
}

}  // namespace oarlock
