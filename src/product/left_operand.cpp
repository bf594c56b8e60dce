#include "product/left_operand.hpp"

#include <algorithm>

#include "core/memory.hpp"
#include "kernels/product/narrow_dots.hpp"

namespace oarlock {
namespace {

/// Takes contiguous rows of f32.
void narrow_rows(const Method& method, const Matrix& from, Index rows, Index depth, StagedRows to, Isa isa) {
  if (method.path == Path::bf16_dots) {
    const auto narrow = kernels::narrow_dot_kernels(isa).narrow_to_bf16;
    for (Index row = 0; row < rows; ++row)
      narrow(static_cast<const float*>(from.from(row, 0).data), depth, to.data + row * to.stride);
    return;
  }
  const auto stage = kernels::quantized_kernels(method.form.storage, isa, method.uses_dot_products).stage;
  for (Index step = 0; step < depth; step += method.depth_block) {
    stage({static_cast<const float*>(from.from(0, step).data), from.row_bytes(), rows,
           std::min(method.depth_block, depth - step), method.form.run, to.data, to.stride});
    to.data += method.form.row_bytes(method.depth_block);
  }
}

}  // namespace

Index staged_bytes(const Product& computed, const Method& method, Index depth) {
  if (method.path == Path::quantized)
    return ceil_div(depth, method.depth_block) * method.form.row_bytes(method.depth_block);
  return depth * bytes_of(method.path == Path::bf16_dots ? DType::bf16 : computed.sums());
}

Index staged_row_stride(const Product& computed, const Method& method, Index depth) {
  return padded_bytes(staged_bytes(computed, method, depth));
}

void stage_rows(const Product& computed, const Method& method, const Part& part, const StagedRows& to,
                Isa isa) {
  const Matrix a = computed.a.from(part.row, part.step);
  if (method.path != Path::quantized && method.path != Path::bf16_dots) {
    const DType sums = computed.sums();
    copy_matrix(isa, a, {to.data, sums, to.stride / bytes_of(sums), 1}, part.rows, part.depth);
    if (computed.arithmetic == Arithmetic::bf16)
      kernels::storage_kernels(isa).round_to_bf16(reinterpret_cast<float*>(to.data),
                                                  part.rows * to.stride / 4);
    return;
  }
  if (a.dtype == DType::f32 && a.column_stride == 1)
    return narrow_rows(method, a, part.rows, part.depth, to, isa);

  const Index band = std::min(part.rows, tuning::transposed_staging_rows);
  const Index stride = padded_bytes(part.depth * bytes_of(DType::f32));
  const Scratch scratch(band * stride);
  const Matrix plain{scratch.data(), DType::f32, stride / bytes_of(DType::f32), 1};
  for (Index row = 0; row < part.rows; row += band) {
    const Index rows = std::min(band, part.rows - row);
    copy_matrix(isa, a.from(row, 0), plain, rows, part.depth);
    narrow_rows(method, plain, rows, part.depth, {to.data + row * to.stride, to.stride}, isa);
  }
}

bool stage_alike(const Product& first, const Method& first_method, const Product& second,
                 const Method& second_method) {
  return first.arithmetic == second.arithmetic && first_method.path == second_method.path &&
         first_method.form == second_method.form;
}

}  // namespace oarlock
