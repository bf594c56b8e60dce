#pragma once

#include "product/blocked.hpp"
#include "product/job.hpp"

// The one scheduler: it deals jobs to the threads, in one waking and with one arena.

namespace oarlock {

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

/// Whether this walk over b should go backwards. One that follows a walk over the same b, as in a recurrent
/// layer, begins where that ended, on what is still in the cache.
bool walks_backwards(const Product& computed, const Method& method);

inline Execution execution_of(const Product& computed, const Plan& plan, Isa isa) {
  return {.product = computed, .plan = plan, .isa = isa, .reversed = walks_backwards(computed, plan.method)};
}

class Schedule {
 public:
  /// For up to `capacity` entries, each a job that is cut into parts or a run of whole ones.
  Schedule(const ContextState& context, Index capacity);

  /// If not, it must run first.
  bool has_room_for(const Job& job) const;

  /// Cuts a job as its plan says. `factor_plan` is for a job that has a factor.
  void add(const Job& job, const Plan& plan, const Plan* factor_plan = nullptr);
  /// Leaves a job to one thread, which plans it. It joins its neighbours until they take `share` cycles.
  void add_whole(const JobList& jobs, Index index, double cycles, double share);

  void run();

 private:
  class CutJob;
  struct Entry {
    Index first_item;
    CutJob* cut = nullptr;
    /// Or else these jobs of the list.
    Index first = 0;
    Index end = 0;
    double cycles = 0;
  };

  void share_rows(Execution& execution);

  const ContextState& context_;
  Arena arena_;
  Entry* entries_;
  Index capacity_;
  Index count_ = 0;
  Index items_ = 0;
  Index shared_bytes_ = 0;
  double cycles_ = 0;
  const JobList* jobs_ = nullptr;
};

}  // namespace oarlock
