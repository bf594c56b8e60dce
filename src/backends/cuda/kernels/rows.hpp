#pragma once

#include "backends/cuda/kernels/elements.hpp"
#include "kernels/rows.hpp"

namespace oarlock::cuda {

struct Ids {
  const Index* data;
  Index stride;

  static Ids of(const ConstView& ids) { return {ids.data<Index>(), ids.strides()[0]}; }
  OARLOCK_DEVICE Index operator[](Index position) const { return data[position * stride]; }
};

struct Table {
  Elements elements;
  Index row_stride;
  Index column_stride;

  static Table of(const ConstView& view) {
    return {Elements::of(view), view.strides()[0], view.strides()[1]};
  }
  OARLOCK_DEVICE Index offset(Index row, Index column) const {
    return row * row_stride + column * column_stride;
  }
};

/// An item for each id.
struct FindBadId {
  Ids ids;
  Index height;
  Index* first_position;

  OARLOCK_DEVICE void operator()(Index item) const {
    if (ids[item] < 0 || ids[item] >= height) keep_lowest(first_position, item);
  }
};

/// An item for each element of `out`.
struct GatherRows {
  Table table;
  Ids ids;
  Table out;
  Index width;

  OARLOCK_DEVICE void operator()(Index item) const {
    const Index row = item / width, column = item % width;
    out.elements.assign(out.offset(row, column), table.elements, table.offset(ids[row], column));
  }
};

/// Ids, and for each the row of the input that it came with.
struct Order {
  Index* ids;
  std::int32_t* origins;
  Index count;

  // The rest is for sorted ids, in which a run is the positions of one id.

  OARLOCK_DEVICE bool starts_run(Index position) const {
    return position == 0 || ids[position] != ids[position - 1];
  }

  /// Most runs are short and a few are very long, so the step doubles and then halves.
  OARLOCK_DEVICE Index end_of_run(Index position) const {
    const Index id = ids[position];
    Index step = 1;
    for (; position + step < count && ids[position + step] == id; step *= 2) position += step;
    for (step /= 2; step > 0; step /= 2) {
      if (position + step < count && ids[position + step] == id) position += step;
    }
    return position + 1;
  }
};

/// An item for each id.
struct ListIds {
  Ids ids;
  Order order;

  OARLOCK_DEVICE void operator()(Index item) const {
    order.ids[item] = ids[item];
    order.origins[item] = static_cast<std::int32_t>(item);
  }
};

/// An item for each id.
struct MarkRuns {
  Order order;
  std::int32_t* marks;

  OARLOCK_DEVICE void operator()(Index item) const { marks[item] = order.starts_run(item) ? 1 : 0; }
};

/// An item for each id. `run_numbers` count from 1.
struct ListRuns {
  Order order;
  const std::int32_t* run_numbers;
  Index* distinct_ids;

  OARLOCK_DEVICE void operator()(Index item) const {
    if (order.starts_run(item)) distinct_ids[run_numbers[item] - 1] = order.ids[item];
  }
};

/// Applies each run to one row of a table, in input order and with the CPU's roundings. There is an item for
/// each element of `values`, and those at the start of a run do all of it.
template <class T>
struct ApplyRuns {
  kernels::RowOperation operation;
  T alpha;
  Order order;
  const std::int32_t* run_numbers;  // If given, these choose the row, and otherwise the ids do.
  Table values;
  Table table;
  Index width;

  OARLOCK_DEVICE void operator()(Index item) const {
    using kernels::RowOperation;
    const Index first = item / width, column = item % width;
    if (!order.starts_run(first)) return;
    const Index row = run_numbers != nullptr ? run_numbers[first] - 1 : order.ids[first];
    T& target = table.elements.as<T>(table.offset(row, column));

    const bool is_axpy = operation == RowOperation::axpy;
    const T factor = is_axpy ? alpha : T{1};
    T sum = is_axpy ? target : -T{0};  // Adding to -0 changes nothing, not even a zero's sign.
    const Index end = order.end_of_run(first);
    OARLOCK_DEVICE_UNROLL
    for (Index position = first; position < end; ++position)
      sum = std::fma(factor, values.elements.as<T>(values.offset(order.origins[position], column)), sum);

    switch (operation) {
      case RowOperation::subtract: target -= sum; break;
      case RowOperation::multiply: target *= sum; break;
      case RowOperation::divide: target /= sum; break;
      default: target = sum;
    }
  }
};

}  // namespace oarlock::cuda
