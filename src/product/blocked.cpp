#include "product/blocked.hpp"

#include <algorithm>

#include "core/memory.hpp"
#include "product/left_operand.hpp"
#include "product/right_operand.hpp"
#include "threads/interruption.hpp"

namespace oarlock {
namespace {

class BlockedProduct {
 public:
  BlockedProduct(const Product& product, const Plan& plan, const Task& task, Isa isa)
      : product_(product),
        method_(plan.method),
        blocks_(plan.blocks),
        task_(task),
        isa_(isa),
        is_triangle_(plan.partition.is_triangle),
        end_(task.part.step + task.part.depth),
        b_(product, plan.method, isa),
        scratch_(blocks_.a_bytes + blocks_.c_bytes + blocks_.b_bytes) {}

  void run() {
    const Part& part = task_.part;
    for (Index row = 0; row < part.rows; row += blocks_.rows) {
      for (Index column = 0; column < part.columns; column += blocks_.columns) {
        finish({part.row + row, std::min(blocks_.rows, part.rows - row), part.column + column,
                std::min(blocks_.columns, part.columns - column), part.step, part.depth},
               task_.c.from(row, column));
      }
    }
    if (is_triangle_) mirror();
  }

 private:
  /// Computes a piece that is small enough to stage.
  void finish(Part piece, const Matrix& output) {
    Matrix c = output;
    if (method_.stages_c) {
      const Index element = bytes_of(product_.sums());
      c = {scratch_.data() + blocks_.a_bytes, product_.sums(),
           padded_bytes(piece.columns * element) / element, 1};
      if (task_.epilogue.beta != 0) copy_matrix(isa_, output, c, piece.rows, piece.columns);
    }
    for (; piece.step < end_; piece.step += blocks_.span) {
      piece.depth = std::min(blocks_.span, end_ - piece.step);
      add_span(piece, c);
    }
    if (method_.stages_c) copy_matrix(isa_, c, output, piece.rows, piece.columns);
  }

  /// The piece's rows of a from its first step: where they lie, in the shared copy, or staged now.
  StagedRows left_operand(const Part& piece) const {
    if (!method_.stages_a)
      return {static_cast<std::byte*>(product_.a.from(piece.row, piece.step).data), product_.a.row_bytes()};
    if (const auto [data, stride] = task_.shared_a; data != nullptr)
      return {data + piece.row * stride + a_bytes(piece.step), stride};
    const StagedRows own{scratch_.data(), staged_row_stride(product_, method_, piece.depth)};
    stage_rows(product_, method_, piece, own, isa_);
    return own;
  }

  Index a_bytes(Index steps) const {
    if (steps == 0) return 0;
    return method_.stages_a ? staged_bytes(product_, method_, steps) : steps * product_.a.column_bytes();
  }

  /// Adds a piece's steps to c, one block of columns after another.
  void add_span(const Part& piece, const Matrix& c) {
    const StagedRows a = left_operand(piece);
    const Index span_end = piece.step + piece.depth;
    const Index width = blocks_.column_block;
    const Index column_blocks = width >= piece.columns ? 1 : ceil_div(piece.columns, width);
    const auto window_at = [&](Index column_block, Index step) {
      const Index column = (task_.reversed ? column_blocks - 1 - column_block : column_block) * width;
      return Window{step, std::min(method_.depth_block, end_ - step), piece.column + column,
                    std::min(width, piece.columns - column)};
    };
    const auto region_after = [&](Index column_block, Index next_step) -> kernels::Region {
      if (next_step < span_end) return b_.region(window_at(column_block, next_step));
      if (column_block + 1 < column_blocks) return b_.region(window_at(column_block + 1, piece.step));
      return next_step < end_ ? b_.region(window_at(0, next_step)) : kernels::Region{};
    };

    kernels::Block block;
    block.a_row_stride = a.stride;
    block.a_step_stride = method_.stages_a ? bytes_of(product_.sums()) : product_.a.column_bytes();
    block.c_row_stride = c.row_bytes();
    block.prefetches_near = method_.prefetches_near;
    block.streams_a = blocks_.streams_a && (method_.stages_a || product_.a.column_stride == 1);
    for (Index column_block = 0; column_block < column_blocks; ++column_block) {
      for (Index step = piece.step; step < span_end; step += method_.depth_block) {
        const Window window = window_at(column_block, step);
        block.rows =
            is_triangle_ ? std::min(piece.rows, window.column + window.columns - piece.row) : piece.rows;
        if (block.rows <= 0) break;
        stop_if_interrupted(static_cast<double>(block.rows * window.columns * window.depth));
        block.a = a.data + a_bytes(step - piece.step);
        block.c = c.from(0, window.column - piece.column).data;
        block.epilogue = epilogue_of(window);
        if (blocks_.prefetches_b) block.ahead = region_after(column_block, step + window.depth);
        b_.attach(block, window, scratch_.data() + blocks_.a_bytes + blocks_.c_bytes)(block);
      }
    }
  }

  kernels::Epilogue epilogue_of(const Window& window) const {
    kernels::Epilogue epilogue =
        epilogue_of_block(task_.epilogue, window.step == task_.part.step, window.step + window.depth == end_);
    if (epilogue.bias != nullptr)
      epilogue.bias = advance(epilogue.bias, (window.column - task_.part.column) * bytes_of(product_.sums()));
    return epilogue;
  }

  /// Copies what lies above the diagonal in the part's columns to the rows of the same numbers.
  void mirror() const {
    constexpr Index strip = kernels::narrow_panel_columns;
    const Index end = task_.part.column + task_.part.columns;
    for (Index first = task_.part.column; first < end; first += strip)
      copy_matrix(isa_, product_.c.from(0, first).t(), product_.c.from(first, 0),
                  std::min(strip, end - first), first);
  }

  const Product& product_;
  const Method& method_;
  const Blocks& blocks_;
  const Task& task_;
  Isa isa_;
  bool is_triangle_;
  Index end_;  // Of the task's steps.
  RightOperand b_;
  Scratch scratch_;
};

}  // namespace

void multiply_blocked(const Product& computed, const Plan& plan, const Task& task, Isa isa) {
  BlockedProduct(computed, plan, task, isa).run();
}

}  // namespace oarlock
