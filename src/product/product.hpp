#pragma once

#include <algorithm>
#include <array>

#include "core/context_state.hpp"
#include "core/dtypes.hpp"
#include "formats/panels.hpp"
#include "kernels/product/kernels.hpp"
#include "oarlock/linear.hpp"
#include "weights/matrix.hpp"

// A product once it has been validated, with its element types erased.

namespace oarlock {

/// A rectangle of a product's output, and the steps that are summed for it.
struct Part {
  Index row = 0;
  Index rows = 0;
  Index column = 0;
  Index columns = 0;
  Index step = 0;
  Index depth = 0;
};

/// Calls `use(piece)` on each rectangle of a part, of up to this size.
template <class Use>
void for_each_piece(const Part& part, Index rows, Index columns, const Use& use) {
  Part piece = part;
  for (piece.row = part.row; piece.row < part.row + part.rows; piece.row += rows) {
    piece.rows = std::min(rows, part.row + part.rows - piece.row);
    for (piece.column = part.column; piece.column < part.column + part.columns; piece.column += columns) {
      piece.columns = std::min(columns, part.column + part.columns - piece.column);
      use(piece);
    }
  }
}

/// c [m, n] = epilogue(a [m, k] · b [k, n])
struct Product {
  Index m;
  Index n;
  Index k;
  Matrix a;
  Matrix b;
  Matrix c;
  kernels::Epilogue epilogue;
  /// If set, b is this weight's transpose, as in `linear`, or with `backward` the weight itself.
  const Panels* packed = nullptr;
  bool backward = false;
  Arithmetic arithmetic = Arithmetic::full;
  /// Whether b is a's transpose and c is not read, so that one triangle gives the other.
  bool is_symmetric = false;
  /// For one of a list, whose operands are unlikely to be in the cache: what the thread will read as b next.
  bool is_listed = false;
  kernels::Region next_b = {};
  /// For a layer whose rows are gathered or scattered: where each begins in a and in c, in elements. That
  /// matrix's `row_stride` is then 0, and scattered rows take no beta.
  const Index* a_rows = nullptr;
  const Index* c_rows = nullptr;

  /// The type that sums are kept in.
  DType sums() const { return is_half(c.dtype) ? DType::f32 : c.dtype; }
  bool has_indexed_rows() const { return a_rows != nullptr || c_rows != nullptr; }
  bool is_layer() const { return epilogue.bias != nullptr || epilogue.activation != Activation::none; }

  /// A cut through the columns falls between b's panels, or with `backward` between its lines too.
  Index column_unit() const {
    return backward ? std::max(panel_width, packed->steps_per_line()) : panel_width;
  }

  /// cᵀ = bᵀ·aᵀ
  Product transposed() const {
    return {.m = n,
            .n = m,
            .k = k,
            .a = b.t(),
            .b = a.t(),
            .c = c.t(),
            .epilogue = epilogue,
            .is_symmetric = is_symmetric};
  }

  /// With k or alpha 0 only the epilogue is left. A column of zeros by a row gives that, and reads neither
  /// input.
  bool ignores_inputs() const { return k == 0 || (epilogue.alpha == 0 && epilogue.alpha_imag == 0); }
  Product without_inputs() const {
    alignas(cache_line) static constexpr std::array<std::byte, cache_line> zeros{};
    const Matrix none{.data = const_cast<std::byte*>(zeros.data()),
                      .dtype = c.dtype == DType::i32 ? DType::i8 : sums(),
                      .row_stride = 0,
                      .column_stride = 0};
    Product product{.m = m, .n = n, .k = 1, .a = none, .b = none, .c = c, .epilogue = epilogue};
    product.epilogue.alpha = 1;
    return product;
  }

  /// Goes on to another member of a batch, by the offsets of a, b and c.
  void move(const std::array<Index, 3>& offsets) {
    a = a.moved(offsets[0]);
    b = b.moved(offsets[1]);
    c = c.moved(offsets[2]);
  }
  Product moved(const std::array<Index, 3>& offsets) const {
    Product member = *this;
    member.move(offsets);
    return member;
  }

  Part whole() const { return {.rows = m, .columns = n, .depth = k}; }

  /// The epilogue for the columns from `column`.
  kernels::Epilogue epilogue_from(Index column) const {
    kernels::Epilogue moved = epilogue;
    if (moved.bias != nullptr) moved.bias = advance(moved.bias, column * bytes_of(sums()));
    return moved;
  }
};

/// The first depth block applies beta, the later ones accumulate, and the last adds the bias and activates.
inline kernels::Epilogue epilogue_of_block(const kernels::Epilogue& whole, bool is_first, bool is_last) {
  return {.alpha = whole.alpha,
          .beta = is_first ? whole.beta : 1,
          .bias = is_last ? whole.bias : nullptr,
          .activation = is_last ? whole.activation : Activation::none};
}

}  // namespace oarlock
