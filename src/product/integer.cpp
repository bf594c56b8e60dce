#include "product/integer.hpp"

#include <algorithm>
#include <cstring>

#include "core/memory.hpp"
#include "kernels/product/narrow_dots.hpp"
#include "product/left_operand.hpp"
#include "threads/interruption.hpp"

// Rows of a are staged a band at a time, and each block of columns is summed over the whole depth before it
// is finished. A method that shifts a's bytes also multiplies a row of zeros, whose sums undo the shift.

namespace oarlock {
namespace {

constexpr Index panel_width = kernels::narrow_panel_columns;
constexpr Index line_steps = kernels::format_of(Storage::int8).steps_per_line;
constexpr Index depth_block = tuning::integer_depth_block;
constexpr Index span = most_quantized_inputs;  // Of a band of a.

/// Copies a matrix of bytes into int8 panels. Steps past its depth become zeros.
void copy_to_int8_panels(Isa isa, const Matrix& b, Index depth, Index columns, std::byte* panels,
                         Index stride) {
  const Index whole_lines = depth / line_steps;
  for (Index first = 0; first < columns; first += panel_width, panels += stride) {
    const Index width = std::min(panel_width, columns - first);
    const auto* source = static_cast<const std::uint8_t*>(b.from(0, first).data);
    Index done = whole_lines * line_steps;
    if (b.column_stride == 1 && width == panel_width) {
      kernels::narrow_dot_kernels(isa).interleave(source, b.row_stride, whole_lines, panels);
    } else if (b.row_stride == 1) {
      // Four steps are one word, which moves as an f32 would.
      kernels::f32_products(isa).copy_to_panels(
          {whole_lines, width, source, DType::f32, line_steps, b.column_stride, panels, cache_line, 0});
    } else {
      done = 0;
    }
    for (Index step = done; step < round_up(depth, line_steps); ++step) {
      std::byte* lanes = panels + step / line_steps * cache_line + step % line_steps;
      for (Index column = 0; column < width; ++column) {
        lanes[column * line_steps] =
            step < depth ? std::byte{source[step * b.row_stride + column * b.column_stride]} : std::byte{0};
      }
    }
  }
}

class IntegerProduct {
 public:
  IntegerProduct(const Product& product, const Plan& plan, const Task& task, Isa isa)
      : product_(product),
        plan_(plan),
        task_(task),
        isa_(isa),
        kernels_(kernels::narrow_dot_kernels(isa_)),
        method_(plan.method.uses_dot_products ? kernels_.by_quads : kernels_.by_pairs),
        quantizes_(!is_byte(product.a.dtype)),
        is_signed_(product.a.dtype != DType::u8),
        zero_rows_((is_signed_ ? method_.reads_signed : method_.reads_unsigned) ? 0 : 1),
        sums_in_c_(!quantizes_ && zero_rows_ == 0 && !plan.method.stages_c),
        reads_a_in_place_(!quantizes_ && zero_rows_ == 0 && method_.words_per_line == 1 &&
                          product.a.column_stride == 1 && product.k % line_steps == 0),
        a_stride_(integer_row_stride(product, plan.method)),
        columns_(plan.blocks.columns),
        a_(reserve(plan.blocks.a_bytes)),
        byte_row_(reserve(a_stride_)),
        float_row_(reserve(quantizes_ ? product.k * 4 : 0)),
        row_scales_(reserve(plan.blocks.rows * 4)),
        sums_(reserve((plan.blocks.rows + 1) * columns_ * 4)),
        c_(reserve(plan.blocks.c_bytes)),
        b_(reserve(plan.blocks.b_bytes)),
        scratch_(reserved_) {}

  void run() {
    const Part& part = task_.part;
    const Index blocks = ceil_div(part.columns, columns_);
    for (Index row = 0; row < part.rows; row += plan_.blocks.rows) {
      const auto piece_at = [&](Index block) {
        const Index column = (task_.reversed ? blocks - 1 - block : block) * columns_;
        return Part{part.row + row,
                    std::min(plan_.blocks.rows, part.rows - row),
                    part.column + column,
                    std::min(columns_, part.columns - column),
                    part.step,
                    part.depth};
      };
      for (Index block = 0; block < blocks; ++block) {
        sum(piece_at(block), piece_at((block + 1) % blocks), block == 0);
        if (!sums_in_c_) finish(piece_at(block));
      }
    }
  }

 private:
  Index reserve(Index bytes) { return std::exchange(reserved_, reserved_ + round_up(bytes, cache_line)); }

  template <class T>
  T* at(Index offset) const {
    return reinterpret_cast<T*>(scratch_.data() + offset);
  }

  Matrix output_of(const Part& piece) const {
    return task_.c.from(piece.row - task_.part.row, piece.column - task_.part.column);
  }

  void stage_a(const Part& piece, Index step) const {
    const Index depth = std::min(span, product_.k - step);
    const Index padded = round_up(depth, cache_line);
    auto* bytes = at<std::uint8_t>(byte_row_);
    std::fill(bytes, bytes + padded, 0);
    if (zero_rows_ != 0) method_.arrange(bytes, padded, is_signed_, at<void>(a_ + piece.rows * a_stride_));
    for (Index row = 0; row < piece.rows; ++row) {
      Matrix source = product_.a.from(piece.row + row, step);
      if (quantizes_) {
        if (source.column_stride != 1 || source.dtype != DType::f32) {
          const Matrix contiguous{at<void>(float_row_), DType::f32, 1, 1};
          copy_matrix(isa_, std::exchange(source, contiguous), contiguous, 1, depth);
        }
        at<float>(row_scales_)[row] = kernels_.quantize(static_cast<const float*>(source.data), depth, bytes);
      } else if (source.column_stride == 1) {
        std::memcpy(bytes, source.data, static_cast<std::size_t>(depth));
      } else {
        copy_matrix(isa_, source, {bytes, source.dtype, 1, 1}, 1, depth);
      }
      method_.arrange(bytes, padded, is_signed_, at<void>(a_ + row * a_stride_));
    }
  }

  void sum(const Part& piece, const Part& next, bool is_first_of_band) const {
    const Panels* packed = product_.packed;
    kernels::Block block{};
    block.rows = piece.rows + zero_rows_;
    block.columns = sums_in_c_ ? piece.columns : round_up(piece.columns, panel_width);
    block.a_row_stride = reads_a_in_place_ ? product_.a.row_stride : a_stride_;
    block.a_step_stride = 4;
    block.b_line_stride = cache_line;
    block.prefetches_near = plan_.method.prefetches_near;
    block.c = sums_in_c_ ? output_of(piece).data : at<void>(sums_);
    block.c_row_stride = sums_in_c_ ? task_.c.row_bytes() : columns_ * 4;
    const double first_beta = sums_in_c_ ? product_.epilogue.beta : 0;
    for (Index step = 0; step < product_.k; step += depth_block) {
      if (reads_a_in_place_) {
        block.a = product_.a.from(piece.row, step).data;
      } else {
        if (step % span == 0 && (is_first_of_band || product_.k > span)) stage_a(piece, step);
        block.a = at<void>(a_ + step % span * method_.words_per_line);
      }
      const Index depth = std::min(depth_block, product_.k - step);
      block.depth = ceil_div(depth, line_steps) * method_.words_per_line;
      block.epilogue.beta = step == 0 ? first_beta : 1;
      if (packed != nullptr) {
        block.b = packed->line(piece.column, step);
        block.b_panel_stride = packed->stride;
        const Index next_step = step + depth < product_.k ? step + depth : 0;
        const Part& upcoming = next_step == 0 ? next : piece;
        if (plan_.blocks.prefetches_b) {
          block.ahead = packed->region(upcoming.column, upcoming.columns, next_step,
                                       std::min(depth_block, product_.k - next_step));
        }
      } else {
        block.b = at<void>(b_);
        block.b_panel_stride = round_up(depth, line_steps) * panel_width;
        copy_to_int8_panels(isa_, product_.b.from(step, piece.column), depth, piece.columns,
                            at<std::byte>(b_), block.b_panel_stride);
      }
      stop_if_interrupted(static_cast<double>(piece.rows * piece.columns * depth));
      method_.multiply(block);
    }
  }

  void finish(const Part& piece) const {
    auto* of_zero = at<std::int32_t>(sums_) + piece.rows * columns_;
    if (zero_rows_ == 0) std::fill_n(of_zero, columns_, 0);
    kernels::IntegerSums sums{at<std::int32_t>(sums_), columns_, of_zero};

    const Matrix output = output_of(piece);
    const bool stages_c = plan_.method.stages_c;
    const Matrix c = stages_c ? Matrix{at<void>(c_), product_.sums(), columns_, 1} : output;
    if (stages_c && product_.epilogue.beta != 0) copy_matrix(isa_, output, c, piece.rows, piece.columns);
    kernels::Block block{};
    block.rows = piece.rows;
    block.columns = piece.columns;
    block.c = c.data;
    block.c_row_stride = c.row_bytes();
    block.epilogue = product_.epilogue_from(piece.column);
    if (quantizes_) {
      sums.row_scales = at<float>(row_scales_);
      sums.column_scales = static_cast<const float*>(product_.packed->scales(piece.column).entries);
    }
    (quantizes_ ? kernels_.finish_f32 : kernels_.finish_i32)(sums, block);
    if (stages_c) copy_matrix(isa_, c, output, piece.rows, piece.columns);
  }

  const Product& product_;
  const Plan& plan_;
  const Task& task_;
  Isa isa_;
  const kernels::NarrowDotKernels& kernels_;
  const kernels::IntegerMethod& method_;
  bool quantizes_;
  bool is_signed_;
  Index zero_rows_;
  bool sums_in_c_;
  bool reads_a_in_place_;
  Index a_stride_;
  Index columns_;  // The most in one block.
  Index reserved_ = 0;
  Index a_, byte_row_, float_row_, row_scales_, sums_, c_, b_;  // Offsets in the scratch.
  Scratch scratch_;
};

}  // namespace

Index integer_row_stride(const Product& product, const Method& method) {
  return padded_bytes(round_up(std::min(product.k, span), cache_line) * (method.uses_dot_products ? 1 : 2));
}

void multiply_integers(const Product& product, const Plan& plan, const Task& task, Isa isa) {
  IntegerProduct(product, plan, task, isa).run();
}

}  // namespace oarlock
