#include "product/driver.hpp"

#include <algorithm>
#include <cmath>

#include "product/output.hpp"
#include "product/plain_loops.hpp"
#include "product/scheduler.hpp"
#include "threads/interruption.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using namespace tuning;

int available_threads(const ContextState& context) { return in_parallel_task() ? 1 : context.threads(); }

const Plan& traced(const Plan& plan, const ContextState& context) {
  if (context.is_traced) [[unlikely]]
    Trace::planned(describe(plan));
  return plan;
}

[[gnu::noinline]] void apply_epilogue(const Product& product, const Batch& batch,
                                      const ContextState& context) {
  if (product.c_rows != nullptr) {
    Product row = product.without_inputs();
    row.m = 1;
    for (Index number = 0; number < product.m; ++number)
      multiply_native(row.moved({0, 0, product.c_rows[number]}), {}, context);
    return;
  }
  Batch outputs;
  for (int axis = 0; axis < batch.rank(); ++axis)
    outputs.add_inner_axis(batch.length(axis), {0, 0, batch.stride(axis)[2]});
  multiply_native(product.without_inputs(), outputs, context);
}

/// Copies a few members' b side by side, multiplies them as one, and deals the result out to their c.
[[gnu::noinline]] void multiply_joined(const Product& product, const Batch& batch, Index most,
                                       const ContextState& context) {
  Arena arena;
  Product joined = product;
  joined.b = padded_matrix(arena, product.sums(), product.k, most * product.n);
  joined.c = padded_matrix(arena, product.sums(), product.m, most * product.n);
  for (Index first = 0; first < batch.count();) {
    const Index count = std::min(most, batch.inner_length() - first % batch.inner_length());
    const auto for_each_member = [&](const auto& copy) {
      for (Index member = 0; member < count; ++member)
        copy(product.moved(batch.offsets(first + member)), member * product.n);
    };
    for_each_member([&](const Product& member, Index column) {
      copy_matrix(context.isa, member.b, joined.b.from(0, column), product.k, product.n);
      if (product.epilogue.beta != 0)
        copy_matrix(context.isa, member.c, joined.c.from(0, column), product.m, product.n);
    });
    joined.a = product.a.moved(batch.offsets(first)[0]);
    joined.n = count * product.n;
    multiply_native(joined, {}, context);
    for_each_member([&](const Product& member, Index column) {
      copy_matrix(context.isa, joined.c.from(0, column), member.c, product.m, product.n);
    });
    first += count;
  }
}

[[gnu::noinline]] void schedule_alone(const Product& product, const Batch& batch, const Plan& plan,
                                      const ContextState& context) {
  Schedule schedule(context, 1);
  schedule.add({.product = product, .batch = batch}, plan);
  schedule.run();
}

/// A cheap stand-in for a plan's cost.
double rough_cycles(const Job& job) {
  const Product& p = job.product;
  const double lines = static_cast<double>(ceil_div(p.n * bytes_of(p.sums()), cache_line));
  return p.m == 0 ? 0
                  : list_entry_cycles + static_cast<double>(job.batch.count() * (job.factor ? 2 : 1)) *
                                            static_cast<double>(p.m + list_extra_rows) * lines *
                                            static_cast<double>(p.k + 2) * fma_cycles;
}

/// Whether a job is planned just as it is given.
bool can_be_cut(const Job& job) {
  const Product& p = job.product;
  return p.m > 0 && p.n > 0 && (job.factor || (!p.ignores_inputs() && members_to_join(p, job.batch) == 1));
}

void add_cut(Schedule& schedule, const Job& job, bool has_company, int threads, const ContextState& context) {
  if (!job.factor) {
    const Plan plan = has_company ? plan_layer(job.product, context, threads)
                                  : plan_product(job.product, job.batch.count(), context, threads);
    return schedule.add(job, traced(plan, context));
  }
  const auto [gate, factor] = plan_gated(gate_of(job), factor_of(job), context, threads);
  traced(gate, context);
  schedule.add(job, gate, &traced(factor, context));
}

void follow(const Plan& plan, const Product& product, const Batch& batch, const ContextState& context) {
  if (plan.partition.threads > 1 || batch.count() > 1 || plan.method.unpacks_weight)
    return schedule_alone(product, batch, plan, context);
  // Nothing is shared, and setting up to share would take as long as the product.
  const auto run = [&](const Product& computed) {
    const Execution execution = execution_of(computed, plan, context.isa);
    if (plan.method.in_place == nullptr) return store_part(execution, computed, computed.whole());
    InPlaceProduct(computed, plan.method, computed.whole(), computed.c, execution.reversed).run();
  };
  plan.method.transposes ? run(product.transposed()) : run(product);
}

template <class Usual>
void or_in_plain_loops(const Product& product, const Batch& batch, const ContextState& context,
                       const Usual& usual) {
  if (has_memory_for(product, context, usual)) return;
  for (Index position = 0; position < batch.count(); ++position)
    multiply_in_plain_loops(product.moved(batch.offsets(position)), product.whole());
}

}  // namespace

void run_plan(const Product& product, const Batch& batch, const Plan& plan, const ContextState& context) {
  or_in_plain_loops(product, batch, context, [&] { follow(plan, product, batch, context); });
}

void multiply_native(const Product& product, const Batch& batch, const ContextState& context) {
  if (product.m == 0 || product.n == 0 || batch.count() == 0) return;
  if (product.ignores_inputs()) return apply_epilogue(product, batch, context);
  or_in_plain_loops(product, batch, context, [&] {
    if (const Index joined = members_to_join(product, batch); joined > 1)
      return multiply_joined(product, batch, joined, context);
    const Plan plan = plan_product(product, batch.count(), context, available_threads(context));
    follow(traced(plan, context), product, batch, context);
  });
}

void multiply_each(const JobList& jobs, Index first, Index end, const ContextState& context) {
  for (Index index = first; index < end; ++index) {
    Job job = jobs.at(index);
    Product& p = job.product;
    p.is_listed = p.k * p.n > listed_b_elements;
    if (p.is_listed && index + 1 < end) {
      const Product next = jobs.at(index + 1).product;
      if (next.m > 0 && next.n > 0 && !next.ignores_inputs()) p.next_b = region_of_b(next, next.whole());
    }
    stop_if_interrupted(static_cast<double>(job.batch.count() * p.m * p.n) * static_cast<double>(p.k));
    if (job.factor && can_be_cut(job)) {
      Schedule schedule(context, 1);
      add_cut(schedule, job, /*has_company=*/true, /*threads=*/1, context);
      schedule.run();
    } else {
      multiply_native(p, job.batch, context);
    }
  }
}

void multiply_native(const JobList& jobs, const ContextState& context) {
  double total = 0;
  for (Index index = 0; available_threads(context) > 1 && !jobs.shares_rows && index < jobs.size; ++index)
    total += rough_cycles(jobs.at(index));
  const int threads = threads_for(context, total, cycles_per_thread);
  if (threads == 1 && !jobs.shares_rows) return multiply_each(jobs, 0, jobs.size, context);

  // A job that would hold up one thread is cut for all. The others are dealt out in runs of about equal work.
  const double large =
      std::max(total / (large_entry_fraction * threads), large_entry_wakings * threads * cycles_per_thread);
  // A weight's columns are cut at no cost, so a layer takes just the threads that its share of the work is
  // worth.
  const double part_of_layer = std::max(total / (large_entry_fraction * threads), cycles_per_part);
  const auto threads_of = [&](const Job& job, double cycles) {
    if (jobs.shares_rows) return available_threads(context);
    if (job.product.packed == nullptr) return cycles > large ? available_threads(context) : 1;
    return static_cast<int>(std::min<double>(threads, std::ceil(cycles / part_of_layer)));
  };
  const double share = total / static_cast<double>(most_parts_each * threads);
  for (Index next = 0; next < jobs.size;) {
    std::optional<Schedule> schedule;
    Index end = next;
    const auto fill = [&] {
      schedule.emplace(context, std::min(jobs.size, most_cut_jobs + most_parts_each * threads));
      for (; end < jobs.size; ++end) {
        const Job job = jobs.at(end);
        if (!schedule->has_room_for(job)) break;
        const double cycles = rough_cycles(job);
        if (const int own = threads_of(job, cycles); (jobs.shares_rows || own > 1) && can_be_cut(job)) {
          add_cut(*schedule, job, jobs.shares_rows, own, context);
        } else {
          schedule->add_whole(jobs, end, cycles, share);
        }
      }
    };
    if (has_memory_for(jobs.at(next), context, fill)) {
      schedule->run();  // NOLINT(bugprone-unchecked-optional-access)
    } else {
      multiply_each(jobs, next, end = next + 1, context);
    }
    next = end;
  }
}

}  // namespace oarlock
