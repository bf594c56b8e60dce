#pragma once

#include "product/driver.hpp"

// The pieces of the driver that layers on one a share with it.

namespace oarlock {

/// Does one task on this thread, by the plan's path.
void run_task(const Product& computed, const Plan& plan, const Task& task, Isa isa);

/// Whether this walk over b should go backwards. One that follows a walk over the same b, as in a recurrent
/// layer, begins where that ended, on what is still in the cache.
bool walks_backwards(const Product& computed, const Method& method);

/// The items to hand the threads. Thread t takes items t, t + threads and so on.
inline Index items_of(const Partition& partition) { return round_up(partition.parts(), partition.threads); }

/// Gives each thread a run of neighbouring parts. Negative for an item past the end of a shorter run.
inline Index part_of_item(const Partition& partition, Index item, bool reversed) {
  const Index thread = item % partition.threads;
  const Index turn = item / partition.threads;
  const Index first = even_split(partition.parts(), partition.threads, thread);
  const Index end = even_split(partition.parts(), partition.threads, thread + 1);
  return first + turn >= end ? -1 : reversed ? end - 1 - turn : first + turn;
}

/// One column of zeros by one row, which gives the epilogue alone and reads neither input.
Product without_inputs(Product product);

/// The threads that a plan may count on now.
int available_threads(const ContextState& context);

}  // namespace oarlock
