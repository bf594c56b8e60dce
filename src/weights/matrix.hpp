#pragma once

#include "core/dtypes.hpp"
#include "core/memory.hpp"
#include "oarlock/context.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// Strides are in elements. Whether it may be written depends on its role in the product.
struct Matrix {
  void* data;
  DType dtype;
  Index row_stride;
  Index column_stride;

  /// The stride of an axis of length 1 means nothing. It becomes 1, so that such a matrix counts as
  /// contiguous.
  static Matrix of(const ConstView& view, Index rows, Index row_stride, Index columns, Index column_stride) {
    return {const_cast<void*>(view.data()), view.dtype(), rows > 1 ? row_stride : 1,
            columns > 1 ? column_stride : 1};
  }

  /// The last two axes of a view.
  static Matrix of(const ConstView& view) {
    const int last = view.rank() - 1;
    return of(view, view.shape()[last - 1], view.strides()[last - 1], view.shape()[last],
              view.strides()[last]);
  }

  /// Contiguous rows that lie this many bytes apart.
  static Matrix by_rows(void* data, DType dtype, Index row_bytes) {
    return {.data = data, .dtype = dtype, .row_stride = row_bytes / bytes_of(dtype), .column_stride = 1};
  }

  Matrix t() const { return {data, dtype, column_stride, row_stride}; }
  Matrix moved(Index elements) const {
    return {advance(data, elements * bytes_of(dtype)), dtype, row_stride, column_stride};
  }
  Matrix from(Index row, Index column) const { return moved(row * row_stride + column * column_stride); }
  Index row_bytes() const { return row_stride * bytes_of(dtype); }
  Index column_bytes() const { return column_stride * bytes_of(dtype); }
};

/// An odd number of lines, which spreads rows over the cache's sets.
constexpr Index padded_bytes(Index bytes) { return ((bytes + cache_line - 1) & -cache_line) | cache_line; }

inline Matrix padded_matrix(Arena& arena, DType dtype, Index rows, Index columns) {
  const Index row_bytes = padded_bytes(columns * bytes_of(dtype));
  return Matrix::by_rows(arena.take(rows * row_bytes), dtype, row_bytes);
}

/// Copies between any two matrices, converting the elements. Fast when the target is f32 or f64 with a stride
/// of 1.
void copy_matrix(Isa isa, const Matrix& from, const Matrix& to, Index rows, Index columns);

/// Copies a matrix of any float type into contiguous panels of `dtype`. Leaves the last panel's padding as it
/// is.
void copy_to_panels(Isa isa, const Matrix& from, Index rows, Index columns, DType dtype, void* panels,
                    Index panel_stride);

}  // namespace oarlock
