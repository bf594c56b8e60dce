#include "product/output.hpp"

#include <algorithm>

namespace oarlock {

void store_part(const Execution& execution, const Product& member, const Part& part) {
  const Blocks& blocks = execution.plan.blocks;
  Arena arena;
  BlockLoops loops(execution, member, arena);
  if (execution.plan.method.stages_c) {
    const Matrix sums = padded_matrix(arena, member.sums(), blocks.output_rows, blocks.output_columns);
    return for_each_piece(part, blocks.output_rows, blocks.output_columns, [&](const Part& piece) {
      const Matrix c = member.c.from(piece.row, piece.column);
      if (member.epilogue.beta != 0) copy_matrix(execution.isa, c, sums, piece.rows, piece.columns);
      loops.sum(piece, sums);
      if (member.c_rows == nullptr) return copy_matrix(execution.isa, sums, c, piece.rows, piece.columns);
      for (Index r = 0; r < piece.rows; ++r)
        copy_matrix(execution.isa, sums.from(r, 0), c.moved(member.c_rows[piece.row + r]), 1, piece.columns);
    });
  }
  loops.sum(part, member.c.from(part.row, part.column));
  const Index end = execution.plan.partition.is_triangle ? part.column + part.columns : 0;
  for (Index first = part.column; first < end; first += panel_width) {
    copy_matrix(execution.isa, member.c.from(0, first).t(), member.c.from(first, 0),
                std::min(panel_width, end - first), first);
  }
}

void store_gated_part(const Execution& gate, const Execution& factor, const kernels::Gate& function,
                      const Part& part, const Matrix& y) {
  const Blocks& blocks = gate.plan.blocks;
  const DType sums = gate.product.sums();
  Arena arena;
  BlockLoops gate_loops(gate, gate.product, arena), factor_loops(factor, factor.product, arena);
  const Matrix gates = padded_matrix(arena, sums, blocks.output_rows, blocks.output_columns);
  const Matrix factors = padded_matrix(arena, sums, blocks.output_rows, blocks.output_columns);
  const auto apply = kernels::gating_kernels(gate.isa, sums).gate;
  const bool writes_y = y.dtype == sums && y.column_stride == 1;
  for_each_piece(part, blocks.output_rows, blocks.output_columns, [&](const Part& piece) {
    gate_loops.sum(piece, gates);
    factor_loops.sum(piece, factors);
    const Matrix corner = y.from(piece.row, piece.column), out = writes_y ? corner : gates;
    for (Index r = 0; r < piece.rows; ++r)
      apply(function, gates.from(r, 0).data, factors.from(r, 0).data, out.from(r, 0).data, piece.columns);
    if (!writes_y) copy_matrix(gate.isa, gates, corner, piece.rows, piece.columns);
  });
}

void fold(const Matrix& sums, const Product& product, const kernels::Epilogue& epilogue, Isa isa) {
  kernels::Block block{};
  block.rows = product.m;
  block.columns = product.n;
  block.a = sums.data;
  block.a_row_stride = sums.row_bytes();
  block.c = product.c.data;
  block.c_row_stride = product.c.row_bytes();
  block.epilogue = epilogue;
  kernels::product_kernels(isa, sums.dtype).fold(block);
}

}  // namespace oarlock
