// Operations between sparse rows and a dense table.

#include "backends/cuda/sparse.hpp"
#include "core/convert.hpp"
#include "oarlock/vector.hpp"
#include "ops/sparse/apply_rows.hpp"
#include "ops/sparse/checks.hpp"
#include "ops/sparse/merge.hpp"
#include "ops/sparse/row_queue.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using kernels::RowOperation;
using kernels::RowPair;

void check_table(const Checks& checks, const SelectedRowsView& input, const char* name,
                 const ConstView& table) {
  checks.shape(name, table, {input.height, input.values.shape(1)});
  checks.dtype(name, table, input.values.dtype());
  checks.place(name, table, input.values.place());
}

void check_update(const Checks& checks, const SelectedRowsView& input, const char* name, const View& table,
                  const ContextState& context) {
  check_selected_rows(checks, input, context);
  check_table(checks, input, name, table);
  checks.writable(name, table);
  checks.apart("rows", input.rows, name, table);
  checks.apart("values", input.values, name, table);
}

void update_table(const Checks& checks, RowOperation operation, const SelectedRowsView& input,
                  const View& table, double alpha, const Context& context) {
  const ContextState& state = state_of(context);
  if (!table.place().is_cpu()) return cuda::apply_rows(checks, operation, input, table, alpha, state);
  if (operation == RowOperation::axpy) return apply_rows(operation, input, table, alpha, state);
  apply_rows(operation, merge_checked({&input, 1}, context), table, alpha, state);
}

}  // namespace

void add_to(const SelectedRowsView& input, const View& table, double alpha, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "add_to", input.values, table);
  constexpr Checks checks("add_to");
  check_update(checks, input, "table", table, state);
  if (alpha != 0) update_table(checks, RowOperation::axpy, input, table, alpha, context);
}

void add_to(const SelectedRowsView& input, const ConstView& table, const View& out, double alpha,
            const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "add_to", input.values, table, out);
  constexpr Checks checks("add_to");
  check_update(checks, input, "out", out, state);
  check_table(checks, input, "table", table);
  if (table.data() != out.data() || table.strides() != out.strides()) {
    checks.apart("table", table, "out", out);
    copy(table, out, context);
  }
  if (alpha != 0) update_table(checks, RowOperation::axpy, input, out, alpha, context);
}

void to_dense(const SelectedRowsView& input, const View& out, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "to_dense", input.values, out);
  constexpr Checks checks("to_dense");
  check_update(checks, input, "out", out, state);
  fill(0, out, context);
  update_table(checks, RowOperation::axpy, input, out, 1, context);
}

void update_rows(RowUpdate update, const SelectedRowsView& input, const View& table, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "update_rows", input.values, table);
  if (update > RowUpdate::divide)
    fail(ErrorCode::invalid_argument, "update_rows: {} is no update", static_cast<int>(update));
  constexpr Checks checks("update_rows");
  check_update(checks, input, "table", table, state);
  update_table(checks, static_cast<RowOperation>(update), input, table, 1, context);
}

void gather_rows(const ConstView& table, const ConstView& ids, const View& out, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "gather_rows", table, ids, out);
  constexpr Checks checks("gather_rows");
  checks.given("table", table);
  checks.rank("table", table, 2);
  check_ids(checks, "ids", ids, table.shape(0), state);
  checks.shape("out", out, {ids.size(), table.shape(1)});
  checks.dtype("out", out, table.dtype());
  checks.writable("out", out);
  checks.apart("ids", ids, "out", out);
  checks.apart("table", table, "out", out);
  if (out.size() == 0) return;
  if (!out.place().is_cpu()) return cuda::gather_rows(table, ids, out, state);

  const Index width = table.shape(1);
  const Index row_bytes = width * bytes_of(table.dtype());
  const auto pair_at = [id_data = ids.data<Index>(), id_stride = ids.stride(0), to = out.data(),
                        to_step = row_step(out), from = table.data(),
                        from_step = row_step(table)](Index position, RowPair& pair) {
    pair = {advance(to, position * to_step), advance(from, id_data[position * id_stride] * from_step)};
    return true;
  };
  // The kernel only moves bits, so it serves any type whose rows are whole, aligned words.
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(table.data()) | reinterpret_cast<std::uintptr_t>(out.data());
  const bool is_in_words =
      has_contiguous_rows(table) && has_contiguous_rows(out) &&
      (addresses | static_cast<std::uintptr_t>(row_bytes | row_step(table) | row_step(out))) %
              sizeof(float) ==
          0;
  const RowQueue queue(state.isa, DType::f32, RowOperation::assign, row_bytes / bytes_of(DType::f32));
  const ConvertRun move = converter(table.dtype(), table.dtype());
  parallel_ranges(state, threads_for_rows(state, ids.size(), row_bytes), ids.size(), 16,
                  [&](Index begin, Index end) {
                    if (is_in_words) return queue.run(begin, end, pair_at);
                    for (RowPair pair{}; begin < end; ++begin) {
                      pair_at(begin, pair);
                      move(pair.from, table.strides()[1], pair.to, out.strides()[1], width);
                    }
                  });
}

}  // namespace oarlock
