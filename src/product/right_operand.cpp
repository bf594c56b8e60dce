#include "product/right_operand.hpp"

#include <algorithm>

#include "kernels/product/narrow_dots.hpp"

namespace oarlock {
namespace {

/// One line more than they need, so that panels filled side by side do not compete for one set of the cache.
Index staged_panel_stride(Index depth) { return (depth | 1) * cache_line; }

/// Enough for a block in whole panels and lines, whichever way it lies.
Index block_bytes(Index depth, Index columns, DType dtype) {
  return round_up(depth + 1, 16) * round_up(columns, 16) * bytes_of(dtype);
}

}  // namespace

Index RightOperand::scratch_bytes(const Product& product, const Method& method, Index depth, Index columns) {
  const Panels* packed = product.packed;
  int copies = method.stages_b ? 1 : 0;
  if (packed != nullptr && is_narrow(packed->layout.storage) && method.path != Path::quantized) {
    const bool ends_inside_a_line = (product.k & (packed->steps_per_line() - 1)) != 0;
    if (product.backward || (ends_inside_a_line && !method.stages_b)) ++copies;
  }
  return copies * block_bytes(depth, columns, product.sums());
}

kernels::BlockKernel RightOperand::attach(kernels::Block& block, const Window& window, std::byte* scratch) {
  block.depth = window.depth;
  block.columns = window.columns;
  if (product_.packed == nullptr) return attach_matrix(block, window, scratch);
  return product_.backward ? attach_backward(block, window, scratch) : attach_forward(block, window, scratch);
}

kernels::BlockKernel RightOperand::point_at(kernels::Block& block, const void* b, Index line_stride,
                                            Index panel_stride) const {
  block.b = b;
  block.b_line_stride = line_stride;
  block.b_panel_stride = panel_stride;
  return method_.path == Path::dots ? kernels_.multiply_by_dots : kernels_.multiply;
}

kernels::BlockKernel RightOperand::attach_matrix(kernels::Block& block, const Window& window,
                                                 std::byte* scratch) const {
  const Matrix b = product_.b.from(window.step, window.column);
  if (!method_.stages_b && is_half(b.dtype)) {
    point_at(block, b.data, b.column_bytes(), cache_line / 2);
    return b.dtype == DType::bf16 ? kernels_.dots_on_bf16 : kernels_.dots_on_f16;
  }
  if (!method_.stages_b)
    return point_at(block, b.data, method_.path == Path::dots ? b.column_bytes() : b.row_bytes(), cache_line);
  const Index stride = staged_panel_stride(window.depth);
  copy_to_panels(isa_, b, window.depth, window.columns, product_.sums(), scratch, stride);
  return point_at(block, scratch, cache_line, stride);
}

kernels::BlockKernel RightOperand::attach_forward(kernels::Block& block, const Window& window,
                                                  std::byte* scratch) {
  const Panels& packed = *product_.packed;
  if (method_.path == Path::quantized) {
    const kernels::StagedForm& form = method_.form;
    packed.attach(block, groups_, window.column, window.step);
    groups_.run = form.run;
    block.depth = (packed.lines(window.depth) << packed.step_shift) / form.inputs_per_step();
    block.a_step_stride = Index{4} * form.words_per_step;
    return kernels::quantized_kernels(form.storage, isa_, method_.uses_dot_products).multiply;
  }
  if (method_.path == Path::bf16_dots) {
    packed.attach(block, groups_, window.column, window.step);
    block.depth = ceil_div(window.depth, 2);
    block.a_step_stride = 2 * sizeof(BFloat16);
    return kernels::narrow_dot_kernels(isa_).multiply_bf16;
  }
  if (method_.stages_b || (window.depth & (packed.steps_per_line() - 1)) != 0) {
    packed.widen(isa_, window.column, window.columns, window.step, window.depth,
                 reinterpret_cast<float*>(scratch));
    return point_at(block, scratch, cache_line, packed.widened_stride(window.depth));
  }
  packed.attach(block, groups_, window.column, window.step);
  return is_narrow(packed.layout.storage) ? kernels::narrow_kernels(isa_, packed.layout).multiply
                                          : kernels_.multiply;
}

kernels::BlockKernel RightOperand::attach_backward(kernels::Block& block, const Window& window,
                                                   std::byte* scratch) const {
  // The depth now runs over the weight's outputs, so its lines are what the dot kernel reads.
  const Panels& packed = *product_.packed;
  std::byte* source = packed.line(window.step, window.column);
  Index source_stride = packed.stride;
  if (is_narrow(packed.layout.storage)) {
    packed.widen(isa_, window.step, window.depth, window.column, window.columns,
                 reinterpret_cast<float*>(scratch));
    source = scratch;
    source_stride = packed.widened_stride(window.columns);
    scratch += block_bytes(window.depth, window.columns, DType::f32);
  }
  if (!method_.stages_b) return point_at(block, source, cache_line, source_stride);

  const Index stride = staged_panel_stride(window.depth);
  for (Index step = 0; step < window.depth; step += packed.width(), source += source_stride) {
    copy_to_panels(isa_, {source, packed.dtype, 1, packed.width()},
                   std::min(packed.width(), window.depth - step), window.columns, packed.dtype,
                   scratch + step * cache_line, stride);
  }
  return point_at(block, scratch, cache_line, stride);
}

kernels::Region RightOperand::region(const Window& window) const {
  if (const Panels* packed = product_.packed) {
    return product_.backward ? packed->region(window.step, window.depth, window.column, window.columns)
                             : packed->region(window.column, window.columns, window.step, window.depth);
  }
  const Matrix b = product_.b.from(window.step, window.column);
  const auto runs_of = [&](Index length, Index stride, Index count) -> kernels::Region {
    const Index bytes = length * bytes_of(b.dtype);
    if (stride == bytes) return {b.data, bytes * count, bytes * count, 1};
    return {b.data, bytes, stride, count};
  };
  if (b.column_stride == 1) return runs_of(window.columns, b.row_bytes(), window.depth);
  if (b.row_stride == 1) return runs_of(window.depth, b.column_bytes(), window.columns);
  return {};
}

}  // namespace oarlock
