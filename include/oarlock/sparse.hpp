#pragma once

#include <cstdint>
#include <span>

#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/packed.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// Some rows of a table [height, width] whose other rows are zero, in the caller's memory. Ids may be
/// unsorted and may repeat, which means a sum. Each operation checks them all before it writes.
struct SelectedRowsView {
  std::int64_t height = 0;
  ConstView rows;    ///< [count] i64 ids in [0, height)
  ConstView values;  ///< [count, width], f32 or f64
};

/// The owning kind: the gradient of an embedding table. It moves, and copies only by `clone`.
class OARLOCK_API SelectedRows {
 public:
  SelectedRows() = default;
  /// Copies the ids and the values.
  SelectedRows(std::int64_t height, const ConstView& rows, const ConstView& values);
  /// Takes them over.
  SelectedRows(std::int64_t height, Tensor&& rows, Tensor&& values);

  SelectedRows clone() const { return {height_, rows(), values()}; }

  std::int64_t height() const noexcept { return height_; }
  const ConstView& rows() const noexcept { return rows_.view(); }
  const ConstView& values() const noexcept { return values_.view(); }
  const View& values() noexcept { return values_.view(); }
  operator SelectedRowsView() const noexcept { return {height_, rows(), values()}; }

 private:
  std::int64_t height_ = 0;
  Tensor rows_;
  Tensor values_;
};

/// The sum of two, as a concatenation: a's rows, then b's.
OARLOCK_API SelectedRows add(const SelectedRowsView& a, const SelectedRowsView& b,
                             const Context& context = {});

/// One row for each distinct id, ids ascending, repeats summed in input order.
OARLOCK_API SelectedRows merge(const SelectedRowsView& input, const Context& context = {});
OARLOCK_API SelectedRows merge(std::span<const SelectedRowsView> inputs, const Context& context = {});

/// `merge`, divided by the number of inputs.
OARLOCK_API SelectedRows average(std::span<const SelectedRowsView> inputs, const Context& context = {});

/// table += alpha·input, one row after another in input order.
OARLOCK_API void add_to(const SelectedRowsView& input, const View& table, double alpha = 1,
                        const Context& context = {});
/// out = table + alpha·input.
OARLOCK_API void add_to(const SelectedRowsView& input, const ConstView& table, const View& out,
                        double alpha = 1, const Context& context = {});
/// The same update, in place on a weight packed as f32 or f64.
OARLOCK_API void add_to(const SelectedRowsView& input, PackedWeight& table, double alpha = 1,
                        const Context& context = {});

/// Writes the whole table into `out` [height, width].
OARLOCK_API void to_dense(const SelectedRowsView& input, const View& out, const Context& context = {});

/// out[i] = table[ids[i]], for `ids` [count] i64 and `out` [count, width], of any one element type.
OARLOCK_API void gather_rows(const ConstView& table, const ConstView& ids, const View& out,
                             const Context& context = {});

enum class RowUpdate : std::uint8_t { assign, subtract, multiply, divide };

/// Merges `input`, then applies each of its rows to the table's. Rows that are not listed stay as they are.
OARLOCK_API void update_rows(RowUpdate update, const SelectedRowsView& input, const View& table,
                             const Context& context = {});

}  // namespace oarlock
