#include "gemm/blocked.hpp"

#include <algorithm>
#include <utility>

#include "core/memory.hpp"
#include "product/right_operand.hpp"
#include "kernels/product/narrow_dots.hpp"

// Each block of b is brought into the L2 cache once, and all the rows of a stream past it. So a is not copied
// unless its layout demands it, and threads share nothing.

namespace oarlock {
namespace {

constexpr Index staging_limit = Index{4} << 20;

/// A row length of an odd number of lines, which spreads the rows over the cache's sets.
Index padded_row(Index length, DType dtype) {
  const Index line = dtype == DType::f64 ? 8 : 16;
  return ((length + line - 1) & -line) | line;
}

/// The sizes of the loops, from the outside in. They change no bits.
struct Blocking {
  Blocking(const Product& product, const Plan& plan, const Part& part, const ContextState& context) {
    const kernels::ProductKernels& kernels = kernels::product_kernels(context.isa, product.sums());
    const Index cache = std::min(context.l2_cache_bytes, Index{2} << 20) /
                        (product.sums() == DType::f64 ? 8 : 4);  // In elements.
    const bool widens_in_registers =
        product.packed != nullptr && is_narrow(product.packed->layout.storage) && !plan.stages_b;
    const bool is_tall =
        !widens_in_registers && part.columns > kernels.tile_columns &&
        kernels::suits_tall_tiles(part.rows, plan.stages_a ? cache_line : product.a.row_bytes());
    const Index unit = std::max(is_tall ? kernels.tall_tile_columns : kernels.tile_columns, 16);
    const Index depth = std::min(plan.depth_block, product.k);
    const bool streams_along_rows =
        plan.path == Path::dots ? product.backward : plan.depth_block <= shallow_depth_block;
    rows = part.rows;
    // Where b costs nothing to stage, a few bands of rows that each stay in the cache beat one that streams.
    if (const Index most = cache * 40 / 100 / depth; !plan.stages_b && rows > most && rows < 512)
      rows = round_up(ceil_div(rows, ceil_div(rows, std::max<Index>(most, 64))), 8);
    // Against a small b, a staged band of a is used once, and should still be in the cache then.
    if (plan.stages_a && product.n <= cache && product.k <= cache && product.k * product.n <= cache / 16)
      rows = std::min(rows, std::max<Index>(round_up(cache / 16 / depth, 24), 144));
    columns = part.columns;

    // While a fits in the cache, finishing each column block over the whole depth reads b in long runs.
    const bool a_is_cached = rows <= cache && product.k <= cache && rows * product.k <= cache * 40 / 100;
    span = a_is_cached && !streams_along_rows ? product.k : depth;
    streams_a = rows * span > cache * 40 / 100;

    // A line of c that two column blocks share is fetched twice, so such blocks should be few.
    const bool splits_lines_of_c = rows >= 32 && !plan.stages_c && product.c.row_bytes() % cache_line != 0;
    if (streams_along_rows) {
      // Sized so that a block which is read more than once stays in the cache.
      const Index page = 4096 / bytes_of(product.sums());
      column_block = !product.backward ? page : plan.stages_b ? 96 : rows == 1 ? 1024 : 32;
      columns = std::min(columns, round_up(cache / 4 / rows + 1, column_block));
    } else if (plan.path == Path::dots) {
      column_block = rows <= 2 ? 256 : 16;
    } else if (!streams_a && !splits_lines_of_c) {
      column_block = std::max<Index>(unit < 32 ? 2 * unit : unit, rows == 1 ? 64 : 0);
    } else {
      // With many rows, a wider block matters more than room to prefetch the next one.
      const Index budget = rows >= 512 ? cache * 50 / 100 : cache * 25 / 100;
      column_block = std::clamp<Index>(budget / depth / unit * unit, unit, 1024);
    }
    prefetches_b = rows > (plan.path == Path::dots ? 2 : 6) && rows < 512 &&
                   (product.k > cache || product.n > cache || product.k * product.n > cache / 2);

    if (plan.stages_c) {
      if (rows * columns > cache / 4)
        columns = std::min(columns, std::max<Index>(1024, cache / 4 / rows / 256 * 256));
      rows = std::min(rows, std::max<Index>(384, cache / 4 / columns));
    }
    if (plan.stages_a)
      rows = std::min(rows, staging_limit / (padded_row(span, product.sums()) * bytes_of(product.sums())));
    column_block = std::min(column_block, columns);
  }

  Index rows;          // Of staged a and c.
  Index columns;       // Of staged c.
  Index span;          // The depth of staged a: whole depth blocks.
  Index column_block;  // Of a block of b.
  bool streams_a;
  bool prefetches_b;
};

class BlockedProduct {
 public:
  BlockedProduct(const Product& product, const Plan& plan, const Part& part, bool reversed,
                 const ContextState& context)
      : product_(product),
        plan_(plan),
        isa_(context.isa),
        sums_(product.sums()),
        reversed_(reversed),
        blocking_(product, plan, part, context),
        b_(product, plan, context.isa),
        a_bytes_(plan.stages_a ? blocking_.rows * padded_row(blocking_.span, sums_) * bytes_of(sums_) : 0),
        c_bytes_(plan.stages_c ? blocking_.rows * padded_row(blocking_.columns, sums_) * bytes_of(sums_) : 0),
        scratch_(a_bytes_ + c_bytes_ +
                 b_.scratch_bytes(std::min(plan.depth_block, product.k), blocking_.column_block)) {}

  void run(const Part& part) {
    for (Index row = 0; row < part.rows; row += blocking_.rows) {
      for (Index column = 0; column < part.columns; column += blocking_.columns) {
        finish({part.row + row, std::min(blocking_.rows, part.rows - row), part.column + column,
                std::min(blocking_.columns, part.columns - column)});
      }
    }
  }

 private:
  /// Computes a piece that is small enough to stage.
  void finish(const Part& piece) {
    const Matrix output = product_.c.from(piece.row, piece.column);
    Matrix c = output;
    if (plan_.stages_c) {
      c = {scratch_.data() + a_bytes_, sums_, padded_row(piece.columns, sums_), 1};
      if (product_.epilogue.beta != 0) copy_matrix(isa_, output, c, piece.rows, piece.columns);
    }
    for (Index step = 0; step < product_.k; step += blocking_.span) {
      const Index end = std::min(step + blocking_.span, product_.k);
      add_span(piece, left_operand(piece, step, end - step), c, step, end);
    }
    if (plan_.stages_c) copy_matrix(isa_, c, output, piece.rows, piece.columns);
  }

  Matrix left_operand(const Part& piece, Index step, Index depth) const {
    const Matrix a = product_.a.from(piece.row, step);
    if (!plan_.stages_a) return a;
    const Matrix staged{scratch_.data(), sums_, padded_row(depth, sums_), 1};
    if (plan_.path == Path::bf16_dots) return narrowed(a, staged, piece.rows, depth);
    copy_matrix(isa_, a, staged, piece.rows, depth);
    if (product_.arithmetic == Arithmetic::bf16) {
      kernels::storage_kernels(isa_).round_to_bf16(scratch_.data<float>(),
                                                   round_up(piece.rows * staged.row_stride, 16));
    }
    return staged;
  }

  /// Makes bf16 rows in the room of the f32 ones of `staged`.
  Matrix narrowed(Matrix a, const Matrix& staged, Index rows, Index depth) const {
    Matrix result{staged.data, DType::bf16, padded_row(ceil_div(depth, 2), DType::f32) * 2, 1};
    if (a.column_stride != 1) {
      copy_matrix(isa_, std::exchange(a, staged), staged, rows, depth);
      result.row_stride = 2 * staged.row_stride;
    }
    const auto narrow = kernels::narrow_dot_kernels(isa_).narrow_to_bf16;
    for (Index row = 0; row < rows; ++row)
      narrow(static_cast<const float*>(a.from(row, 0).data), depth, result.from(row, 0).data);
    return result;
  }

  /// Adds steps [begin, end) to c. `a` starts at `begin`.
  void add_span(const Part& piece, const Matrix& a, const Matrix& c, Index begin, Index end) {
    const Index width = blocking_.column_block;
    const Index column_blocks = width >= piece.columns ? 1 : ceil_div(piece.columns, width);
    const auto window_at = [&](Index column_block, Index step) {
      const Index column = (reversed_ ? column_blocks - 1 - column_block : column_block) * width;
      return Window{step, std::min(plan_.depth_block, product_.k - step), piece.column + column,
                    std::min(width, piece.columns - column)};
    };

    kernels::Block block{};
    block.rows = piece.rows;
    block.a_row_stride = a.row_bytes();
    block.a_step_stride = a.column_bytes();
    block.c_row_stride = c.row_bytes();
    block.streams_a = blocking_.streams_a && a.column_stride == 1;
    for (Index column_block = 0; column_block < column_blocks; ++column_block) {
      for (Index step = begin; step < end; step += plan_.depth_block) {
        const Window window = window_at(column_block, step);
        const Index next_step = step + window.depth;
        block.a = a.from(0, step - begin).data;
        block.c = c.from(0, window.column - piece.column).data;
        block.epilogue = epilogue_of(window);
        block.ahead = {};
        if (blocking_.prefetches_b) {
          if (next_step < end) {
            block.ahead = b_.region(window_at(column_block, next_step));
          } else if (column_block + 1 < column_blocks) {
            block.ahead = b_.region(window_at(column_block + 1, begin));
          } else if (next_step < product_.k) {
            block.ahead = b_.region(window_at(0, next_step));
          }
        }
        b_.attach(block, window, scratch_.data() + a_bytes_ + c_bytes_)(block);
      }
    }
  }

  /// The first depth block applies beta, the later ones accumulate, and the last adds the bias and activates.
  kernels::Epilogue epilogue_of(const Window& window) const {
    const kernels::Epilogue& whole = product_.epilogue;
    kernels::Epilogue epilogue{.alpha = whole.alpha, .beta = window.step == 0 ? whole.beta : 1};
    if (window.step + window.depth == product_.k) {
      epilogue.activation = whole.activation;
      if (whole.bias != nullptr) epilogue.bias = advance(whole.bias, window.column * bytes_of(sums_));
    }
    return epilogue;
  }

  const Product& product_;
  const Plan& plan_;
  Isa isa_;
  DType sums_;
  bool reversed_;
  Blocking blocking_;
  RightOperand b_;
  Index a_bytes_;
  Index c_bytes_;
  Scratch scratch_;
};

}  // namespace

void multiply_blocked(const Product& product, const Plan& plan, const Part& part, bool reversed,
                      const ContextState& context) {
  BlockedProduct(product, plan, part, reversed, context).run(part);
}

}  // namespace oarlock
