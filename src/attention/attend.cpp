// Shares attention among the threads.

#include "attention/attend.hpp"

#include "attention/query_band.hpp"
#include "product/tuning.hpp"
#include "threads/parallel.hpp"

namespace oarlock {
namespace {

using kernels::most_weighed_rows;
using kernels::Range;

/// With fewer tasks than this for each thread, the last ones would leave threads idle.
constexpr Index tasks_for_each_thread = 4;
/// Reading a key from memory takes as long as this many queries do to meet it.
constexpr Index rows_of_reading = 8;

/// The most that a band may have.
struct BandSize {
  Index heads;
  Index rows;
};

Index rows_of(const Attention& attention, const Sequence& sequence) {
  return sequence.queries * attention.group;
}

/// A band's queries and totals stay in the L2 cache, and there are enough of them to repay staging each
/// block.
Index tallest_band(const Attention& attention, const Machine& machine) {
  const Index row_bytes = (attention.head_size + attention.value_size) * Index{sizeof(float)};
  return std::clamp<Index>(machine.l2_cache_bytes / 2 / row_bytes / most_weighed_rows, 8, 24) *
         most_weighed_rows;
}

/// Calls `use(band)` on each band. Later queries see more keys, so they come first. Only a few rows, which
/// wait for memory, take several heads.
template <class Use>
void for_each_band(const Attention& attention, std::span<const Sequence> sequences, BandSize most,
                   const Use& use) {
  for (const Sequence& sequence : sequences) {
    const Index rows = rows_of(attention, sequence);
    if (rows == 0) continue;
    const Index height = round_up(ceil_div(rows, ceil_div(rows, most.rows)), most_weighed_rows);
    const Index heads = rows > most_weighed_rows ? 1 : most.heads;
    const Index runs = ceil_div(attention.key_heads, heads);
    for (Index row = (rows - 1) / height * height; row >= 0; row -= height) {
      for (Index run = 0; run < runs; ++run) {
        const Index head = even_split(attention.key_heads, runs, run);
        use(Band{.sequence = &sequence,
                 .first_head = head,
                 .heads = even_split(attention.key_heads, runs, run + 1) - head,
                 .first_row = row,
                 .rows = std::min(height, rows - row)});
      }
    }
  }
}

void share_bands(const Attention& attention, std::span<const Sequence> sequences, BandSize most, int threads,
                 const ContextState& context) {
  Index count = 0;
  for_each_band(attention, sequences, most, [&](const Band&) { ++count; });
  const Scratch memory(count * Index{sizeof(Band)});
  auto* next = memory.data<Band>();
  for_each_band(attention, sequences, most, [&](const Band& band) { *next++ = band; });
  parallel_for(context, threads, count,
               [&](Index item) { QueryBand(attention, memory.data<Band>()[item], context).attend(); });
}

/// For a few queries on many keys. Each thread records an equal run of all the bands' blocks, and this one
/// folds them.
void share_blocks(const Attention& attention, std::span<const Sequence> sequences, Index heads, int threads,
                  const ContextState& context) {
  // Calls `use(band, its blocks, the blocks before them, the records before theirs)`.
  const auto walk = [&](const auto& use) {
    Index blocks_before = 0;
    Index records_before = 0;
    for_each_band(attention, sequences, {.heads = heads, .rows = most_weighed_rows}, [&](const Band& band) {
      const Range blocks = blocks_of(attention, band);
      use(band, blocks, blocks_before, records_before);
      blocks_before += blocks.size();
      records_before += blocks.size() * band.heads * band.rows;
    });
    return std::pair{blocks_before, records_before};
  };
  const std::pair<Index, Index> counts = walk([](const auto&...) {});
  Arena arena;
  const kernels::Totals records = take_totals(attention, counts.second, arena);
  parallel_ranges(context, threads, counts.first, 1, [&](Index begin, Index end) {
    walk([&](const Band& band, Range blocks, Index blocks_before, Index records_before) {
      const Index skipped = std::max<Index>(begin - blocks_before, 0);
      const Range mine{blocks.begin + skipped, std::min(blocks.end, blocks.begin + end - blocks_before)};
      if (mine.begin < mine.end)
        QueryBand(attention, band, context)
            .record(mine, records.from(records_before + skipped * band.heads * band.rows));
    });
  });
  walk([&](const Band& band, Range, Index, Index records_before) {
    QueryBand(attention, band, context).fold_and_finish(records.from(records_before));
  });
}

}  // namespace

void attend(const Attention& attention, std::span<const Sequence> sequences, const ContextState& context) {
  Index all_rows = 0;
  Index most_rows = 0;
  double meetings = 0;
  for (const Sequence& sequence : sequences) {
    const Index rows = rows_of(attention, sequence);
    const Index keys = std::min({sequence.keys, 2 * attention.window, 2 * sequence.window});
    all_rows += rows * attention.key_heads;
    most_rows = std::max(most_rows, rows);
    meetings +=
        static_cast<double>((rows + rows_of_reading) * attention.key_heads) * static_cast<double>(keys + 1);
  }
  const auto lines =
      static_cast<double>(ceil_div(attention.head_size + attention.value_size, kernels::floats_per_line));
  const int threads = threads_for(context, meetings * lines * tuning::fma_cycles, tuning::cycles_per_thread);
  const Index tasks = threads == 1 ? 1 : threads * tasks_for_each_thread;
  const Index heads = std::ssize(sequences) * attention.key_heads;
  const bool deals_evenly = sequences.size() == 1 && heads % threads == 0;
  const Index most_heads = heads_read_together(attention, sequences[0], context);
  if (most_rows <= most_weighed_rows && heads < tasks && !deals_evenly) {
    const Index blocks = heads * (sequences[0].keys / kernels::keys_per_block);
    return share_blocks(attention, sequences, std::clamp<Index>(blocks / tasks, 1, most_heads), threads,
                        context);
  }
  // A divisor of a thread's share keeps the shares even.
  const Index share = deals_evenly ? heads / threads : std::max<Index>(heads / tasks, 1);
  Index together = std::min(share, most_heads);
  while (deals_evenly && share % together != 0) --together;
  const Index rows = std::clamp(all_rows / tasks, most_weighed_rows, tallest_band(attention, context));
  share_bands(attention, sequences, {.heads = together, .rows = rows}, threads, context);
}

}  // namespace oarlock
