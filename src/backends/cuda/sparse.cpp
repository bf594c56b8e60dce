#include "backends/cuda/sparse.hpp"

#include <bit>

#include "backends/cuda/stream.hpp"

namespace oarlock::cuda {
namespace {

using kernels::RowOperation;

Order sort_ids(const Checks& checks, Stream& stream, const SelectedRowsView& input) {
  const Index count = input.rows.size();
  if (count > std::numeric_limits<std::int32_t>::max())
    fail(ErrorCode::overflow, "{}: there are {} ids but a device takes under 2^31", checks.operation(),
         count);
  const auto take_order = [&] {
    return Order{stream.take<Index>(count), stream.take<std::int32_t>(count), count};
  };
  const Order given = take_order(), sorted = take_order();
  stream.launch(ListIds{Ids::of(input.rows), given}, count);
  stream->sort(given, sorted,
               static_cast<int>(std::bit_width(static_cast<std::uint64_t>(input.height - 1) | 1)));
  return sorted;
}

void apply_runs(const Stream& stream, RowOperation operation, double alpha, const Order& order,
                const std::int32_t* run_numbers, const ConstView& values, const View& table) {
  const auto kernel_for = [&]<class T>(T scale) -> Kernel {
    return ApplyRuns<T>{operation,        scale,          order, run_numbers, Table::of(values),
                        Table::of(table), values.shape(1)};
  };
  stream.launch(values.dtype() == DType::f64 ? kernel_for(alpha) : kernel_for(static_cast<float>(alpha)),
                values.size());
}

SelectedRowsView concatenate(Stream& stream, std::span<const SelectedRowsView> inputs) {
  if (inputs.size() == 1) return inputs[0];
  Index count = 0;
  for (const SelectedRowsView& input : inputs) count += input.rows.size();
  const View ids = stream.take(DType::i64, {count});
  const View values = stream.take(inputs[0].values.dtype(), {count, inputs[0].values.shape(1)});
  Index begin = 0;
  for (const SelectedRowsView& input : inputs) {
    const Index end = begin + input.rows.size();
    stream.copy(input.rows, ids.slice(0, begin, end));
    stream.copy(input.values, values.slice(0, begin, end));
    begin = end;
  }
  return {inputs[0].height, ids, values};
}

}  // namespace

std::optional<BadId> find_bad_id(const Checks& checks, const ConstView& ids, Index height,
                                 const ContextState& context) {
  Stream stream(checks.operation(), ids.place(), context);
  const std::optional<Index> position = stream.find_lowest(ids.size(), [&](Index* slot) {
    return FindBadId{Ids::of(ids), height, slot};
  });
  if (!position) return {};
  return BadId{stream.read(ids.select(0, *position).data<Index>()), *position};
}

SelectedRows merge(const Checks& checks, std::span<const SelectedRowsView> inputs,
                   const ContextState& context) {
  const Place place = inputs[0].rows.place();
  Stream stream(checks.operation(), place, context);
  const SelectedRowsView all = concatenate(stream, inputs);
  const Index count = all.rows.size();
  Order order{};
  auto* run_numbers = stream.take<std::int32_t>(count);
  Index distinct = 0;
  if (count > 0) {
    order = sort_ids(checks, stream, all);
    auto* marks = stream.take<std::int32_t>(count);
    stream.launch(MarkRuns{order, marks}, count);
    stream->running_sums(marks, run_numbers, count);
    distinct = stream.read(run_numbers + count - 1);
  }
  Tensor ids(DType::i64, {distinct}, place);
  Tensor values(all.values.dtype(), {distinct, all.values.shape(1)}, place);
  stream.launch(ListRuns{order, run_numbers, ids.data<Index>()}, count);
  apply_runs(stream, RowOperation::assign, 1, order, run_numbers, all.values, values);
  return {all.height, std::move(ids), std::move(values)};
}

void apply_rows(const Checks& checks, RowOperation operation, const SelectedRowsView& input,
                const View& table, double alpha, const ContextState& context) {
  Stream stream(checks.operation(), table.place(), context);
  if (input.values.size() == 0) return;
  apply_runs(stream, operation, alpha, sort_ids(checks, stream, input), nullptr, input.values, table);
}

void gather_rows(const ConstView& table, const ConstView& ids, const View& out, const ContextState& context) {
  Stream("gather_rows", out.place(), context)
      .launch(GatherRows{Table::of(table), Ids::of(ids), Table::of(out), out.shape(1)}, out.size());
}

}  // namespace oarlock::cuda
