#include "sparse/merge.hpp"

#include <vector>

#include "oarlock/vector.hpp"
#include "sparse/checks.hpp"
#include "sparse/row_order.hpp"
#include "sparse/row_queue.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

/// Where one thread's work begins: at a position in the order, and at a row of the result.
struct Share {
  Index position = 0;
  Index row = 0;
};

/// Splits the order evenly, but never within an id. A last entry marks the end.
std::vector<Share> split_by_id(const RowOrder& order, Index count, int parts) {
  const auto is_new_id = [&](Index position) {
    return position == 0 || order.id(position) != order.id(position - 1);
  };
  std::vector<Share> shares(1);
  for (int part = 1; part <= parts; ++part) {
    auto [position, row] = shares.back();
    for (const Index end = even_split(count, parts, part); position < end; ++position)
      row += is_new_id(position) ? 1 : 0;
    while (position < count && !is_new_id(position)) ++position;
    shares.push_back({position, row});
  }
  return shares;
}

SelectedRows check_and_merge(const char* operation, std::span<const SelectedRowsView> inputs,
                             const ContextState& context, const Trace& trace) {
  const Checks checks(operation);
  if (inputs.empty())
    fail(ErrorCode::invalid_argument, "{}: there are no inputs to take the table's shape from", operation);
  for (const SelectedRowsView& input : inputs) {
    if (trace) trace.operand(input.values);
    check_selected_rows(checks, input);
    check_alike(checks, inputs[0], input);
  }
  return merge_checked(inputs, context);
}

}  // namespace

SelectedRows merge_checked(std::span<const SelectedRowsView> inputs, const ContextState& context) {
  const DType dtype = inputs[0].values.dtype();
  const Index width = inputs[0].values.shape(1);
  const Index row_bytes = width * bytes_of(dtype);
  Index count = 0;
  std::vector<ContiguousRows> sources;
  for (const SelectedRowsView& input : inputs) {
    count += input.rows.size();
    sources.emplace_back(input.values);
  }

  const RowOrder order(inputs, count);
  const int threads = threads_for_rows(context, count, row_bytes);
  // Rows that are written cost more than rows that are added, so there are several shares for each thread.
  const std::vector<Share> shares = split_by_id(order, count, threads == 1 ? 1 : 4 * threads);
  Tensor ids(DType::i64, {shares.back().row});
  Tensor values(dtype, {shares.back().row, width});
  const RowQueue queue(context.isa, dtype, kernels::RowOperation::sum_runs, width);
  parallel_for(context, threads, std::ssize(shares) - 1, [&](Index share) {
    auto* id_data = ids.data<Index>();
    void* value_data = values.data();
    Index row = shares[share].row - 1;
    Index last_id = -1;
    queue.run(
        shares[share].position, shares[share + 1].position, [&](Index position, kernels::RowPair& pair) {
          const Index id = order.id(position);
          row += id != last_id ? 1 : 0;
          id_data[row] = last_id = id;
          pair = {advance(value_data, row * row_bytes), sources[order.input(position)][order.row(position)]};
          return width > 0;
        });
  });
  return {inputs[0].height, std::move(ids), std::move(values)};
}

SelectedRows merge(const SelectedRowsView& input, const Context& context) {
  return merge(std::span(&input, 1), context);
}

SelectedRows merge(std::span<const SelectedRowsView> inputs, const Context& context) {
  const ContextState& state = state_of(context);
  return check_and_merge("merge", inputs, state, Trace(state, "merge"));
}

SelectedRows average(std::span<const SelectedRowsView> inputs, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "average");
  SelectedRows sum = check_and_merge("average", inputs, state, trace);
  Tensor divisor(sum.values().dtype(), {});
  fill(inputs.size(), divisor, context);
  div(sum.values(), divisor, sum.values(), context);
  return sum;
}

}  // namespace oarlock
