#include "ops/sparse/merge.hpp"

#include "backends/cuda/sparse.hpp"
#include "oarlock/vector.hpp"
#include "ops/sparse/apply_rows.hpp"
#include "ops/sparse/checks.hpp"
#include "ops/sparse/distinct_ids.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

SelectedRows check_and_merge(const char* operation, std::span<const SelectedRowsView> inputs,
                             const Context& context, const Trace& trace) {
  const Checks checks(operation);
  if (inputs.empty())
    fail(ErrorCode::invalid_argument, "{}: there are no inputs to take the table's shape from", operation);
  for (const SelectedRowsView& input : inputs) {
    if (trace) trace.operand(input.values);
    check_selected_rows(checks, input, state_of(context));
    check_alike(checks, inputs[0], input);
  }
  return inputs[0].rows.place().is_cpu() ? merge_checked(inputs, context)
                                         : cuda::merge(checks, inputs, state_of(context));
}

}  // namespace

// The ids are sorted, but the rows are read in their own order: wide rows stream several times as fast as
// they can be gathered, and the sums of frequent ids stay in the cache.
SelectedRows merge_checked(std::span<const SelectedRowsView> inputs, const Context& context) {
  DistinctIds distinct(inputs);
  Tensor sums(inputs[0].values.dtype(), {distinct.ids().size(), inputs[0].values.shape(1)});
  fill(-0.0, sums, context);  // Adding to -0 changes nothing, not even a zero's sign.
  Index first = 0;
  for (const SelectedRowsView& input : inputs) {
    const Index count = input.rows.size();
    apply_rows(kernels::RowOperation::axpy,
               {sums.shape(0), view(distinct.places() + first, {count}), input.values}, sums, 1,
               state_of(context));
    first += count;
  }
  return {inputs[0].height, std::move(distinct.ids()), std::move(sums)};
}

SelectedRows merge(const SelectedRowsView& input, const Context& context) {
  return merge(std::span(&input, 1), context);
}

SelectedRows merge(std::span<const SelectedRowsView> inputs, const Context& context) {
  return check_and_merge("merge", inputs, context, Trace(state_of(context), "merge"));
}

SelectedRows average(std::span<const SelectedRowsView> inputs, const Context& context) {
  const Trace trace(state_of(context), "average");
  SelectedRows sum = check_and_merge("average", inputs, context, trace);
  Tensor divisor(sum.values().dtype(), {}, sum.values().place());
  fill(inputs.size(), divisor, context);
  div(sum.values(), divisor, sum.values(), context);
  return sum;
}

}  // namespace oarlock
