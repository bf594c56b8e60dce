// Operations between sparse rows and a dense table.

#include "core/convert.hpp"
#include "core/memory.hpp"
#include "oarlock/vector.hpp"
#include "sparse/checks.hpp"
#include "sparse/merge.hpp"
#include "sparse/row_queue.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using kernels::RowOperation;
using kernels::RowPair;

/// The bytes from one row to the next. A lone row's stride may be anything.
Index row_step(const ConstView& matrix) {
  return matrix.shape(0) > 1 ? matrix.stride(0) * bytes_of(matrix.dtype()) : 0;
}

bool has_contiguous_rows(const ConstView& matrix) { return matrix.shape(1) == 1 || matrix.stride(1) == 1; }

void check_table(const Checks& checks, const SelectedRowsView& input, const char* name,
                 const ConstView& table) {
  checks.shape(name, table, {input.height, input.values.shape(1)});
  checks.dtype(name, table, input.values.dtype());
  checks.place(name, table, input.values.place());
}

void check_update(const Checks& checks, const SelectedRowsView& input, const char* name, const View& table) {
  check_selected_rows(checks, input);
  check_table(checks, input, name, table);
  checks.writable(name, table);
  checks.apart("rows", input.rows, name, table);
  checks.apart("values", input.values, name, table);
}

/// Gives each id to one thread, so that the rows of an id are applied in input order. Neighbours stay
/// together where they may share a cache line.
int owner_of(Index id, int threads, int neighbour_bits) {
  const std::uint64_t hash = static_cast<std::uint64_t>(id >> neighbour_bits) * 0x9e3779b97f4a7c15U >> 32;
  return static_cast<int>(hash * static_cast<std::uint64_t>(threads) >> 32);
}

void apply_rows(RowOperation operation, const SelectedRowsView& input, const View& table, double alpha,
                const ContextState& context) {
  if (input.values.size() == 0) return;
  const Index count = input.rows.size();
  const Index width = table.shape(1);
  const Index row_bytes = width * bytes_of(table.dtype());
  const ContiguousRows values(input.values);
  const auto id_at = [ids = input.rows.data<Index>(), stride = input.rows.stride(0)](Index position) {
    return ids[position * stride];
  };
  const auto row_of = [data = table.data(), step = row_step(table)](Index id) {
    return advance(data, id * step);
  };
  const RowQueue queue(context.isa, table.dtype(), operation, width, alpha);

  if (!has_contiguous_rows(table)) {
    const Scratch row(row_bytes);
    const ConvertRun move = converter(table.dtype(), table.dtype());
    for (Index position = 0; position < count; ++position) {
      move(row_of(id_at(position)), table.stride(1), row.data(), 1, width);
      queue.run(0, 1, [&](Index, RowPair& pair) {
        pair = {row.data(), values[position]};
        return true;
      });
      move(row.data(), 1, row_of(id_at(position)), table.stride(1), width);
    }
    return;
  }

  const int threads = threads_for_rows(context, count, row_bytes);
  const int neighbour_bits = row_bytes % cache_line == 0 ? 0 : 4;
  parallel_for(context, threads, threads, [&](Index thread) {
    queue.run(0, count, [&](Index position, RowPair& pair) {
      const Index id = id_at(position);
      pair = {row_of(id), values[position]};
      return threads == 1 || owner_of(id, threads, neighbour_bits) == thread;
    });
  });
}

}  // namespace

void add_to(const SelectedRowsView& input, const View& table, double alpha, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "add_to", input.values, table);
  check_update(Checks("add_to"), input, "table", table);
  if (alpha != 0) apply_rows(RowOperation::axpy, input, table, alpha, state);
}

void add_to(const SelectedRowsView& input, const ConstView& table, const View& out, double alpha,
            const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "add_to", input.values, table, out);
  constexpr Checks checks("add_to");
  check_update(checks, input, "out", out);
  check_table(checks, input, "table", table);
  if (table.data() != out.data() || table.strides() != out.strides()) {
    checks.apart("table", table, "out", out);
    copy(table, out, context);
  }
  if (alpha != 0) apply_rows(RowOperation::axpy, input, out, alpha, state);
}

void to_dense(const SelectedRowsView& input, const View& out, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "to_dense", input.values, out);
  check_update(Checks("to_dense"), input, "out", out);
  fill(0, out, context);
  apply_rows(RowOperation::axpy, input, out, 1, state);
}

void update_rows(RowUpdate update, const SelectedRowsView& input, const View& table, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "update_rows", input.values, table);
  if (update > RowUpdate::divide)
    fail(ErrorCode::invalid_argument, "update_rows: {} is no update", static_cast<int>(update));
  check_update(Checks("update_rows"), input, "table", table);
  apply_rows(static_cast<RowOperation>(update), merge_checked({&input, 1}, state), table, 1, state);
}

void gather_rows(const ConstView& table, const ConstView& ids, const View& out, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "gather_rows", table, ids, out);
  constexpr Checks checks("gather_rows");
  checks.given("table", table);
  checks.rank("table", table, 2);
  check_ids(checks, "ids", ids, table.shape(0));
  checks.shape("out", out, {ids.size(), table.shape(1)});
  checks.dtype("out", out, table.dtype());
  checks.writable("out", out);
  checks.apart("ids", ids, "out", out);
  checks.apart("table", table, "out", out);
  if (out.size() == 0) return;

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
