#pragma once

#include <array>

#include "core/context_state.hpp"
#include "core/dtypes.hpp"
#include "kernels/product/kernels.hpp"
#include "oarlock/linear.hpp"
#include "weights/matrix.hpp"
#include "weights/panels.hpp"

// A product once it has been validated, with its element types erased.

namespace oarlock {

/// A rectangle of a product's output, and the steps that are summed for it.
struct Part {
  Index row;
  Index rows;
  Index column;
  Index columns;
  Index step;
  Index depth;
};

/// Rows of a as the kernels want them.
struct StagedRows {
  std::byte* data = nullptr;
  Index stride = 0;
};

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

  /// The type that sums are kept in.
  DType sums() const { return is_half(c.dtype) ? DType::f32 : c.dtype; }
  bool is_layer() const { return epilogue.bias != nullptr || epilogue.activation != Activation::none; }

  /// cᵀ = bᵀ·aᵀ
  Product transposed() const {
    return {n, m, k, b.t(), a.t(), c.t(), epilogue, nullptr, false, arithmetic, is_symmetric};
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

  Part whole() const { return {0, m, 0, n, 0, k}; }

  /// The epilogue for the columns from `column`.
  kernels::Epilogue epilogue_from(Index column) const {
    kernels::Epilogue moved = epilogue;
    if (moved.bias != nullptr) moved.bias = advance(moved.bias, column * bytes_of(sums()));
    return moved;
  }
};

/// What one thread does next: it sums a part of a product into `c`, which begins at the part's corner.
struct Task {
  Part part;
  Matrix c;
  kernels::Epilogue epilogue;
  /// All of a, if it was staged for every thread.
  StagedRows shared_a = {};
  /// Asks for the columns to be walked from the last, which changes no bits.
  bool reversed = false;
};

/// The first depth block applies beta, the later ones accumulate, and the last adds the bias and activates.
inline kernels::Epilogue epilogue_of_block(const kernels::Epilogue& whole, bool is_first, bool is_last) {
  return {whole.alpha, is_first ? whole.beta : 1, is_last ? whole.bias : nullptr,
          is_last ? whole.activation : Activation::none};
}

}  // namespace oarlock
