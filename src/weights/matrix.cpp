#include "weights/matrix.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/convert.hpp"
#include "kernels/formats/encoding.hpp"
#include "kernels/product/kernels.hpp"

namespace oarlock {
namespace {

bool kernel_converts(DType from, DType to) {
  return is_f32_or_f64(to) && (from == to || (is_half(from) && to == DType::f32));
}

kernels::PanelCopy copy_of(const Matrix& from, Index rows, Index columns, void* to, Index line_stride,
                           Index panel_stride) {
  return {.rows = rows,
          .columns = columns,
          .from = from.data,
          .from_dtype = from.dtype,
          .from_row_stride = from.row_bytes(),
          .from_column_stride = from.column_bytes(),
          .to = to,
          .to_line_stride = line_stride,
          .to_panel_stride = panel_stride};
}

}  // namespace

void copy_matrix(Isa isa, const Matrix& from, const Matrix& to, Index rows, Index columns) {
  if (rows > 1 && (columns == 1 || std::abs(to.row_stride) < std::abs(to.column_stride))) {
    return copy_matrix(isa, from.t(), to.t(), columns, rows);
  }
  const kernels::PanelCopy copy = copy_of(from, rows, columns, to.data, to.row_bytes(), cache_line);
  if (to.column_stride == 1 && kernel_converts(from.dtype, to.dtype))
    return kernels::product_kernels(isa, to.dtype).copy_to_panels(copy);
  if (to.column_stride == 1 && from.column_stride == 1 && from.dtype == DType::f32 && is_half(to.dtype))
    return kernels::encoding_kernels(isa).copy_to_halves(copy, to.dtype);
  const ConvertRun convert = converter(from.dtype, to.dtype);
  for (Index row = 0; row < rows; ++row) {
    convert(from.from(row, 0).data, from.column_stride, to.from(row, 0).data, to.column_stride, columns);
  }
}

void copy_to_panels(Isa isa, const Matrix& from, Index rows, Index columns, DType dtype, void* panels,
                    Index panel_stride) {
  if (kernel_converts(from.dtype, dtype))
    return kernels::product_kernels(isa, dtype)
        .copy_to_panels(copy_of(from, rows, columns, panels, cache_line, panel_stride));
  const Index width = cache_line / bytes_of(dtype);
  for (Index column = 0; column < columns; column += width) {
    const Matrix panel{advance(panels, column / width * panel_stride), dtype, width, 1};
    copy_matrix(isa, from.from(0, column), panel, rows, std::min(width, columns - column));
  }
}

}  // namespace oarlock
