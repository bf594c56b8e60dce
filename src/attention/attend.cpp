// Shares attention among the threads.

#include "attention/attend.hpp"

#include <algorithm>

#include "attention/query_band.hpp"
#include "product/tuning.hpp"
#include "threads/parallel.hpp"

namespace oarlock {
namespace {

using kernels::most_weighed_rows;

/// A band's queries and sums stay in the L2 cache, and there are enough of them to repay staging each block.
constexpr Index tallest_band = 24 * most_weighed_rows;
/// With fewer tasks than this for each thread, the last ones would leave threads idle.
constexpr Index tasks_for_each_thread = 4;
/// Reading a key from memory takes as long as this many queries do to meet it.
constexpr Index rows_of_reading = 8;

Index rows_of(const Attention& attention, const Sequence& sequence) {
  return sequence.queries * attention.group;
}

/// Calls `use(band)` on bands of about `height` rows. Later queries see more keys, so they come first.
template <class Use>
void for_each_band(const Attention& attention, std::span<const Sequence> sequences, Index height,
                   const Use& use) {
  for (const Sequence& sequence : sequences) {
    const Index rows = rows_of(attention, sequence);
    if (rows == 0) continue;
    const Index even = round_up(ceil_div(rows, ceil_div(rows, height)), most_weighed_rows);
    for (Index first = (rows - 1) / even * even; first >= 0; first -= even) {
      for (Index head = 0; head < attention.key_heads; ++head)
        use(Band{
            .sequence = &sequence, .key_head = head, .first = first, .rows = std::min(even, rows - first)});
    }
  }
}

void share_bands(const Attention& attention, std::span<const Sequence> sequences, Index height, int threads,
                 const ContextState& context) {
  Index count = 0;
  for_each_band(attention, sequences, height, [&](const Band&) { ++count; });
  const Scratch memory(count * Index{sizeof(Band)});
  auto* next = memory.data<Band>();
  for_each_band(attention, sequences, height, [&](const Band& band) { *next++ = band; });
  parallel_for(context, threads, count,
               [&](Index item) { QueryBand(attention, memory.data<Band>()[item], context).attend(); });
}

/// For a few queries on many keys. Each thread records an equal run of all the bands' blocks, and this one
/// folds them.
void share_blocks(const Attention& attention, std::span<const Sequence> sequences, int threads,
                  const ContextState& context) {
  // Calls `use(band, its blocks, the blocks before them, the records before theirs)`.
  const auto walk = [&](const auto& use) {
    Index blocks_before = 0;
    Index records_before = 0;
    for_each_band(attention, sequences, most_weighed_rows, [&](const Band& band) {
      const kernels::KeyRange blocks = blocks_of(attention, band);
      use(band, blocks, blocks_before, records_before);
      blocks_before += blocks.end - blocks.begin;
      records_before += (blocks.end - blocks.begin) * band.rows;
    });
    return std::pair{blocks_before, records_before};
  };
  const std::pair<Index, Index> counts = walk([](const auto&...) {});
  const Scratch memory(counts.second * records_for(attention, nullptr).stride() * Index{sizeof(float)});
  const kernels::Records records = records_for(attention, memory.data<float>());
  parallel_ranges(context, threads, counts.first, 1, [&](Index begin, Index end) {
    walk([&](const Band& band, kernels::KeyRange blocks, Index blocks_before, Index records_before) {
      const Index skipped = std::max<Index>(begin - blocks_before, 0);
      const kernels::KeyRange mine{blocks.begin + skipped,
                                   std::min(blocks.end, blocks.begin + end - blocks_before)};
      if (mine.begin < mine.end)
        QueryBand(attention, band, context).record(mine, records.from(records_before + skipped * band.rows));
    });
  });
  walk([&](const Band& band, kernels::KeyRange, Index, Index records_before) {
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
    all_rows += rows * attention.key_heads;
    most_rows = std::max(most_rows, rows);
    meetings += static_cast<double>((rows + rows_of_reading) * attention.key_heads) *
                static_cast<double>(sequence.keys + 1);
  }
  const auto lines =
      static_cast<double>(ceil_div(attention.head_size + attention.value_size, kernels::floats_per_line));
  const int threads = threads_for(context, meetings * lines * tuning::fma_cycles, tuning::cycles_per_thread);
  const Index tasks = threads == 1 ? 1 : threads * tasks_for_each_thread;
  const Index heads = std::ssize(sequences) * attention.key_heads;
  const bool deals_evenly = sequences.size() == 1 && heads % threads == 0;
  if (most_rows <= most_weighed_rows && heads < tasks && !deals_evenly)
    return share_blocks(attention, sequences, threads, context);
  share_bands(attention, sequences, std::clamp(all_rows / tasks, most_weighed_rows, tallest_band), threads,
              context);
}

}  // namespace oarlock
