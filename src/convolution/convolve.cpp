#include "convolution/convolve.hpp"

#include <algorithm>

#include "convolution/loops.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"

namespace oarlock::convolving {

void convolve(const Problem& given, const ContextState& context) {
  if (product_of(given.each(&Axis::outputs)) == 0 || given.output_channels == 0) return;
  const Problem problem = with_axes_joined(given);
  const Plan plan = plan_for(problem, context, in_parallel_task() ? 1 : context.threads());
  if (context.is_traced) [[unlikely]]
    Trace::planned(describe(plan));
  Arena arena;
  const bool is_by_channel = plan.method.is_by_channel();
  const PatchRuns runs = is_by_channel ? PatchRuns() : runs_for(problem, plan, arena);
  const Index units = count_units(problem, plan);
  const Index each = std::min(ceil_div(units, plan.threads), plan.parts_each);
  const Index parts = each * plan.threads;
  parallel_for(context, plan.threads, parts, [&](Index item) {
    const Index part = item % plan.threads * each + item / plan.threads;
    const Range own{units * part / parts, units * (part + 1) / parts};
    if (is_by_channel) return compute_by_channel(problem, plan, own, context.isa);
    compute_by_patch(problem, plan, runs, own, context.isa);
  });
}

}  // namespace oarlock::convolving
