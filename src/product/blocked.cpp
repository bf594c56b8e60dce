#include "product/blocked.hpp"

#include <algorithm>

#include "threads/interruption.hpp"

namespace oarlock {

BlockLoops::BlockLoops(const Execution& execution, const Product& member, Arena& arena)
    : execution_(execution),
      product_(member),
      method_(execution.plan.method),
      blocks_(execution.plan.blocks),
      own_a_(arena.take(blocks_.a_bytes)),
      room_(arena.take(blocks_.room_bytes)),
      shared_a_(execution.shared_a != nullptr ? execution.shared_a->ready() : Rows{}) {}

void BlockLoops::sum(const Part& part, const Matrix& c) {
  if (method_.in_place != nullptr)
    return InPlaceProduct(product_, method_, part, c, execution_.reversed).run();
  for_each_piece(part, blocks_.rows, blocks_.columns, [&](Part piece) {
    for (const Index end = part.step + part.depth; piece.step < end; piece.step += blocks_.span) {
      piece.depth = std::min(blocks_.span, end - piece.step);
      add_span(part, piece, c.from(piece.row - part.row, piece.column - part.column));
    }
  });
}

/// From the piece's first step.
Rows BlockLoops::rows_of(const Part& piece) const {
  if (!method_.stages_a) {
    return {.data = static_cast<std::byte*>(product_.a.from(piece.row, piece.step).data),
            .stride = product_.a.row_bytes(),
            .block_stride = method_.depth_block * product_.a.column_bytes(),
            .step_stride = product_.a.column_bytes()};
  }
  if (shared_a_.data != nullptr)
    return shared_a_.from(piece.row, piece.step == 0 ? 0 : piece.step / method_.depth_block);
  const Rows own = staged_rows(product_, method_, piece.rows, piece.depth, own_a_);
  stage_rows(product_, method_, piece, own, execution_.isa);
  return own;
}

/// Adds a piece's steps to c, one block of columns after another.
void BlockLoops::add_span(const Part& part, const Part& piece, const Matrix& c) {
  const Rows a = rows_of(piece);
  const Index span_end = piece.step + piece.depth, end = part.step + part.depth;
  const Index width = blocks_.column_block;
  const Index column_blocks = width >= piece.columns ? 1 : ceil_div(piece.columns, width);
  const auto window_at = [&](Index column_block, Index step) {
    const Index column = (execution_.reversed ? column_blocks - 1 - column_block : column_block) * width;
    return Part{.column = piece.column + column,
                .columns = std::min(width, piece.columns - column),
                .step = step,
                .depth = std::min(method_.depth_block, end - step)};
  };
  const auto region_after = [&](Index column_block, Index next_step) -> kernels::Region {
    if (next_step < span_end) return region_of_b(product_, window_at(column_block, next_step));
    if (column_block + 1 < column_blocks)
      return region_of_b(product_, window_at(column_block + 1, piece.step));
    return next_step < end ? region_of_b(product_, window_at(0, next_step)) : product_.next_b;
  };

  kernels::Block block;
  Groups groups;
  block.a_row_stride = a.stride;
  block.a_step_stride = a.step_stride;
  block.room = room_;
  block.c_row_stride = c.row_bytes();
  block.prefetches_near = method_.prefetches_near;
  block.reads_one_stream = method_.reads_one_stream;
  block.streams_a = blocks_.streams_a;
  for (Index column_block = 0; column_block < column_blocks; ++column_block) {
    block.a = a.data;
    for (Index step = piece.step; step < span_end; step += method_.depth_block) {
      const Part window = window_at(column_block, step);
      const bool is_last = step + window.depth == end;
      block.rows = execution_.plan.partition.is_triangle
                       ? std::min(piece.rows, window.column + window.columns - piece.row)
                       : piece.rows;
      if (block.rows <= 0) break;
      stop_if_interrupted(static_cast<double>(block.rows * window.columns * window.depth));
      block.columns = window.columns;
      block.depth = window.depth;
      block.c = c.from(0, window.column - piece.column).data;
      block.epilogue = epilogue_of_block(product_.epilogue_from(window.column), step == part.step, is_last);
      if (blocks_.prefetches_b) block.ahead = region_after(column_block, step + window.depth);
      const kernels::Scheme& scheme =
          step + window.depth == product_.k ? *method_.last_scheme : *method_.scheme;
      point_at(block, product_, step, window.column, groups);
      if (scheme.unpack != nullptr) scheme.unpack(block, room_);
      scheme.multiply(block);
      block.a = advance(block.a, a.block_stride);
    }
  }
}

}  // namespace oarlock
