#include "product/scheduler.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "product/driver.hpp"
#include "product/output.hpp"
#include "product/plain_loops.hpp"
#include "threads/interruption.hpp"
#include "threads/parallel.hpp"
#include "weights/rows.hpp"

namespace oarlock {

bool walks_backwards(const Product& computed, const Method& method) {
  struct Walk {
    const void* b;
    bool was_backwards;
  };
  static constinit thread_local std::array<Walk, 7> recent{};
  if (computed.packed == nullptr && (!method.scheme->is_dots || method.in_place != nullptr)) return false;
  const void* b = computed.packed != nullptr ? computed.packed->data : computed.b.data;
  Walk& last = recent[reinterpret_cast<std::uintptr_t>(b) / cache_line % recent.size()];
  last = {.b = b, .was_backwards = last.b == b && !last.was_backwards};
  return last.was_backwards;
}

namespace {

void* unpack_weight(const Product& product, Isa isa, Arena& arena) {
  const Panels& packed = *product.packed;
  const Matrix columns{arena.take(product.n * product.k * bytes_of(packed.dtype)), packed.dtype, product.k,
                       1};
  const Matrix rows = product.backward ? columns.t() : columns;
  for (Index row = 0; row < packed.layout.outputs; row += packed.width())
    read_rows(packed, row, std::min(packed.width(), packed.layout.outputs - row), rows.from(row, 0), isa);
  return columns.data;
}

/// One that lasts as long as the arena.
Execution kept_execution(const Product& product, const Plan& plan, Isa isa, Arena& arena) {
  void* unpacked = plan.method.unpacks_weight ? unpack_weight(product, isa, arena) : nullptr;
  return execution_of(arena.make<Product>(computed_product(product, plan.method, unpacked)),
                      arena.make<Plan>(plan), isa);
}

}  // namespace

/// A job whose parts go to several threads: what comes before them, each part, and what comes after.
class Schedule::CutJob {
 public:
  CutJob(const Job& job, const Plan& plan, const ContextState& context, Arena& arena)
      : main(kept_execution(job.factor ? gate_of(job) : job.product, plan, context.isa, arena)),
        given_(job.product),
        batch_(job.batch),
        gate_(job.factor ? job.factor->gate : nullptr),
        partition_(main.plan.partition),
        context_(context) {
    if (partition_.depth_parts > 1)
      partial_sums_ =
          padded_matrix(arena, given_.sums(), partition_.depth_parts * main.product.m, main.product.n);
  }

  void run(Index item) const {
    if (partition_.threads == 1) return run_members(main.product.whole(), 0, batch_.count());
    const Index index = part_of_item(partition_, item, main.reversed);
    if (index < 0) return;
    const Index share = index / partition_.parts_of_member();
    run_members(part_of(main.product, main.plan.method, partition_, index % partition_.parts_of_member()),
                even_split(batch_.count(), partition_.member_parts, share),
                even_split(batch_.count(), partition_.member_parts, share + 1));
  }

  void finish() const {
    for (Index block = 0; partition_.depth_parts > 1 && block < partition_.depth_parts; ++block) {
      fold(partial_sums_.from(block * main.product.m, 0), main.product,
           epilogue_of_block(main.product.epilogue, block == 0, block + 1 == partition_.depth_parts),
           main.isa);
    }
    // Transposed, the bias runs down the rows, so it and the activation take a pass of their own.
    for (Index at = 0; main.plan.method.unpacks_weight && given_.is_layer() && at < batch_.count(); ++at) {
      const Product member = given_.moved(batch_.offsets(at));
      fold(member.c, member, {.bias = given_.epilogue.bias, .activation = given_.epilogue.activation},
           main.isa);
    }
  }

  Execution main;
  Execution* factor = nullptr;

 private:
  void run_members(const Part& part, Index begin, Index end) const {
    if (factor != nullptr) return store_gated_part(main, *factor, *gate_, part, given_.c);
    if (partition_.depth_parts > 1) {
      Product into_partial_sums = main.product;
      into_partial_sums.c = partial_sums_.from(part.step / main.plan.method.depth_block * main.product.m, 0);
      into_partial_sums.epilogue = {};
      return run_members(into_partial_sums, part, 1);
    }
    // One call of a kernel takes no more members than it can do between two looks for an interruption.
    const double each = static_cast<double>(part.rows * part.columns) * static_cast<double>(part.depth);
    const Index most =
        end - begin > 1 ? static_cast<Index>(multiplications_between_looks / std::max(each, 1.0)) + 1 : 1;
    for (; begin < end; begin += most) {
      batch_.for_each_run(begin, std::min(begin + most, end),
                          [&](const Batch::Offsets& offsets, Index count) {
                            stop_if_interrupted(each * static_cast<double>(count));
                            run_members(main.product.moved(as_computed(offsets)), part, count);
                          });
    }
  }

  /// Runs `count` members along the batch's innermost axis. Other tasks may have added to c by now, so if
  /// memory runs out only this one can be done in another way.
  void run_members(Product member, const Part& part, Index count) const {
    const Batch::Offsets steps = as_computed(batch_.inner_stride());
    const auto all_at_once = [&] {
      const InPlaceProduct first(member, main.plan.method, part, member.c.from(part.row, part.column),
                                 main.reversed);
      kernels::Repeats repeats = first.once();
      repeats.count = count;
      repeats.a_stride = steps[0] * bytes_of(member.a.dtype);
      repeats.b_stride = steps[1] * bytes_of(member.b.dtype);
      repeats.c_stride = steps[2] * bytes_of(member.c.dtype);
      first.run(repeats);
    };
    if (main.plan.method.in_place != nullptr && has_memory_for(member, context_, all_at_once)) return;
    for (; count > 0; --count, member.move(steps)) {
      if (!has_memory_for(member, context_, [&] { store_part(main, member, part); }))
        multiply_in_plain_loops(member, part, partition_.is_triangle);
    }
  }

  Batch::Offsets as_computed(Batch::Offsets offsets) const {
    if (main.plan.method.transposes) std::swap(offsets[0], offsets[1]);
    return offsets;
  }

  Product given_;
  Batch batch_;
  const kernels::Gate* gate_;
  const Partition& partition_;
  const ContextState& context_;
  /// Those of each depth block, one below another.
  Matrix partial_sums_{};
};

Schedule::Schedule(const ContextState& context, Index capacity)
    : context_(context), entries_(arena_.take<Entry>(capacity)), capacity_(capacity) {}

bool Schedule::has_room_for(const Job& job) const {
  if (count_ == capacity_) return false;
  // Layers on one band of rows stay together. Another band would take as much again.
  const CutJob* last = count_ > 0 ? entries_[count_ - 1].cut : nullptr;
  return 2 * shared_bytes_ <= tuning::most_shared_a_bytes ||
         (last != nullptr && last->main.plan.partition.has_company && job.product.a_rows == nullptr &&
          last->main.product.a.data == job.product.a.data);
}

void Schedule::add(const Job& job, const Plan& plan, const Plan* factor_plan) {
  CutJob& cut = arena_.make<CutJob>(job, plan, context_, arena_);
  if (job.factor)
    cut.factor = &arena_.make<Execution>(kept_execution(factor_of(job), *factor_plan, context_.isa, arena_));
  entries_[count_++] = {.first_item = std::exchange(items_, items_ + items_of(plan.partition)), .cut = &cut};
  cycles_ += plan.method.cycles * static_cast<double>(job.batch.count());
  share_rows(cut.main);
  if (job.factor) share_rows(*cut.factor);
}

void Schedule::share_rows(Execution& execution) {
  if (!execution.plan.partition.shares_a) return;
  for (const Entry& entry : std::span(entries_, execution.plan.partition.has_company ? count_ : 0)) {
    if (entry.cut == nullptr) continue;
    for (const Execution* other : {&entry.cut->main, entry.cut->factor}) {
      if (other == nullptr || other->shared_a == nullptr) continue;
      if (other->shared_a->serves(execution.product, execution.plan.method))
        execution.shared_a = other->shared_a;
    }
  }
  if (execution.shared_a != nullptr) return;
  execution.shared_a =
      &arena_.make<SharedRows>(execution.product, execution.plan.method, context_.isa, arena_);
  shared_bytes_ +=
      execution.product.m * staged_row_bytes(execution.product, execution.plan.method, execution.product.k);
}

void Schedule::add_whole(const JobList& jobs, Index index, double cycles, double share) {
  jobs_ = &jobs;
  if (count_ == 0 || entries_[count_ - 1].cut != nullptr || entries_[count_ - 1].cycles >= share)
    entries_[count_++] = {.first_item = items_++, .first = index};
  entries_[count_ - 1].end = index + 1;
  entries_[count_ - 1].cycles += cycles;
  cycles_ += cycles;
}

void Schedule::run() {
  const std::span entries(entries_, static_cast<std::size_t>(count_));
  const int threads = cycles_ < tuning::least_shared_cycles(context_)
                          ? 1
                          : threads_for(context_, cycles_, tuning::cycles_per_thread);
  parallel_for(context_, threads, items_, [&](Index item) {
    const Entry& entry = *--std::ranges::upper_bound(entries, item, {}, &Entry::first_item);
    if (entry.cut != nullptr) return entry.cut->run(item - entry.first_item);
    multiply_each(*jobs_, entry.first, entry.end, context_);
  });
  for (const Entry& entry : entries) {
    if (entry.cut != nullptr) entry.cut->finish();
  }
}

}  // namespace oarlock
