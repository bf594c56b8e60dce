#pragma once

#include "kernels/product/narrow.hpp"
#include "product/product.hpp"

// Presenting a right operand to a scheme.

namespace oarlock {

/// Makes a matrix the block's b, where it lies.
inline void point_at(kernels::Block& block, const Matrix& b) {
  block.b = b.data;
  block.b_dtype = b.dtype;
  block.b_line_stride = b.row_bytes();
  block.b_column_stride = b.column_bytes();
  block.b_panel_stride = is_half(b.dtype) ? cache_line / 2 : cache_line;
}

/// The same for a product's b, from a step and a column.
inline void point_at(kernels::Block& block, const Product& product, Index step, Index column,
                     Groups& groups) {
  if (product.packed == nullptr) return point_at(block, product.b.from(step, column));
  if (product.backward) std::swap(step, column);
  block.point_at(*product.packed, column, step, groups);
}

/// Evenly spaced runs of bytes, which are one run if they touch.
inline kernels::Region runs_of(const void* start, Index bytes, Index stride, Index count) {
  if (stride == bytes)
    return {.start = start, .run_bytes = bytes * count, .run_stride = bytes * count, .runs = 1};
  return {.start = start, .run_bytes = bytes, .run_stride = stride, .runs = count};
}

/// The memory of a weight that holds a part's columns and steps.
inline kernels::Region region_of(const Panels& weight, const Part& part) {
  return {.start = weight.line(part.column, part.step),
          .run_bytes = weight.lines(part.depth) * weight.line_bytes,
          .run_stride = weight.stride,
          .runs = (part.columns + weight.width() - 1) >> weight.column_shift};
}

/// The memory that a part of a product reads of b.
inline kernels::Region region_of_b(const Product& product, Part part) {
  if (const Panels* packed = product.packed) {
    if (product.backward)
      part = {.column = part.step, .columns = part.depth, .step = part.column, .depth = part.columns};
    return region_of(*packed, part);
  }
  const Matrix b = product.b.from(part.step, part.column);
  const Index element = bytes_of(b.dtype);
  if (b.column_stride == 1) return runs_of(b.data, part.columns * element, b.row_bytes(), part.depth);
  return b.row_stride == 1 ? runs_of(b.data, part.depth * element, b.column_bytes(), part.columns)
                           : kernels::Region{};
}

}  // namespace oarlock
