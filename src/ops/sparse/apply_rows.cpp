#include "ops/sparse/apply_rows.hpp"

#include "core/convert.hpp"
#include "core/memory.hpp"
#include "ops/sparse/row_queue.hpp"

namespace oarlock {
namespace {

using kernels::RowPair;

/// Gives each id to one thread, so that the rows of an id are applied in input order. Neighbours stay
/// together where they may share a cache line.
int owner_of(Index id, int threads, int neighbour_bits) {
  const std::uint64_t hash = static_cast<std::uint64_t>(id >> neighbour_bits) * 0x9e3779b97f4a7c15U >> 32;
  return static_cast<int>(hash * static_cast<std::uint64_t>(threads) >> 32);
}

}  // namespace

void apply_rows(kernels::RowOperation operation, const SelectedRowsView& input, const View& table,
                double alpha, const ContextState& context) {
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

}  // namespace oarlock
