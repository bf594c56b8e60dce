#include "product/integer_range.hpp"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

namespace oarlock {
namespace {

constexpr Index largest_i32 = std::numeric_limits<std::int32_t>::max();

Index largest_term(const Product& product) { return Index{product.a.dtype == DType::u8 ? 255 : 128} * 128; }

Index element_of(const Matrix& c, Index row, Index column) {
  return static_cast<const std::int32_t*>(c.data)[row * c.row_stride + column * c.column_stride];
}

/// Whether c is so small that no product can take it out of range.
bool leaves_room(const Product& product) {
  const Index room = largest_i32 - product.k * largest_term(product);
  Index largest = 0;
  for (Index row = 0; row < product.m; ++row) {
    for (Index column = 0; column < product.n; ++column)
      largest = std::max(largest, std::abs(element_of(product.c, row, column)));
  }
  return largest <= room;
}

/// The results of some rows in 64 bits, from stretches of depth that are too short to wrap.
std::vector<Index> wide_results(const Product& product, Index first, Index rows,
                                const ContextState& context) {
  constexpr Index stretch = 65536;
  std::vector<Index> results(static_cast<std::size_t>(rows * product.n));
  std::vector<std::int32_t> sums(results.size());
  for (Index at = 0; product.epilogue.beta != 0 && at < std::ssize(results); ++at)
    results[at] = element_of(product.c, first + at / product.n, at % product.n);
  for (Index step = 0; step < product.k; step += stretch) {
    Product piece = product;
    piece.m = rows;
    piece.k = std::min(stretch, product.k - step);
    piece.a = product.a.from(first, step);
    piece.c = {sums.data(), DType::i32, product.n, 1};
    piece.epilogue.beta = 0;
    std::optional<Panels> later_inputs;
    if (product.packed != nullptr) {
      piece.packed = &later_inputs.emplace(product.packed->layout, product.packed->line(0, step));
    } else {
      piece.b = product.b.from(step, 0);
    }
    multiply_native(piece, {}, context);
    std::ranges::transform(results, sums, results.begin(), std::plus());
  }
  return results;
}

}  // namespace

bool may_leave_i32(const Product& product) {
  return product.c.dtype == DType::i32 && product.m > 0 && product.n > 0 && product.k > 0 &&
         (product.epilogue.beta != 0 || product.k > largest_i32 / largest_term(product));
}

void check_fits_i32(const Checks& check, const Product& product, const Batch& batch,
                    const ContextState& context) {
  if (!may_leave_i32(product)) return;
  const Index band = std::max<Index>((Index{1} << 20) / product.n, 1);
  for (Index position = 0; position < batch.count(); ++position) {
    const Product member = product.moved(batch.offsets(position));
    if (product.k <= largest_i32 / largest_term(product) && leaves_room(member)) continue;
    for (Index row = 0; row < product.m; row += band) {
      for (const Index result : wide_results(member, row, std::min(band, product.m - row), context)) {
        if (result == static_cast<std::int32_t>(result)) continue;
        fail(ErrorCode::overflow, "{}: a sum is {}, which i32 cannot hold", check.operation(), result);
      }
    }
  }
}

}  // namespace oarlock
