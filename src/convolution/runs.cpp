#include "convolution/runs.hpp"

#include <algorithm>

namespace oarlock::convolving {
namespace {

/// Calls `use(run)` on each piece of a tap that lies in one block of its pixel and one of the depth, in
/// order. Its step counts from the weight's first input.
template <class Use>
void for_each_piece(const Problem& problem, const Plan& plan, const Region& region, const Use& use) {
  const Method& method = plan.method;
  const Index channels = problem.group_inputs();
  const PixelLayout& pixel = method.pixel;
  Coordinates counts;
  for (int at = 0; at < axis_count; ++at) counts[at] = region.taps[at].size();
  for_each_point(counts, [&](Coordinates tap) {
    Index number = 0;
    for (int at = 0; at < axis_count; ++at) {
      const Axis& axis = problem.axes[at];
      tap[at] += region.taps[at].begin;
      number = number * axis.kernel + axis.first_tap + tap[at] * axis.tap_step;
    }
    Index header = dot(tap, plan.window.tap_strides);
    for (Index first = 0; first < channels; first += pixel.block, header += pixel.block_bytes) {
      const Index begin = number * channels + first, end = begin + std::min(pixel.block, channels - first);
      for (Index step = begin; step < end;) {
        const Index next = std::min(end, round_up(step + 1, method.depth_block));
        use(kernels::Run{.offset = header + pixel.header_bytes + (step - begin) * pixel.input_bytes,
                         .header = header,
                         .step = step,
                         .inputs = next - step});
        step = next;
      }
    }
  });
}

}  // namespace

PatchRuns runs_for(const Problem& problem, const Plan& plan, Arena& arena) {
  const Method& method = plan.method;
  const std::span regions = regions_of(problem, method.skips_padding, arena);
  const Index count = std::ssize(regions),
              blocks = ceil_div(problem.weight->layout.inputs, method.depth_block);
  const Index pieces =
      product_of(problem.each(&Axis::taps)) * ceil_div(problem.group_inputs(), method.pixel.block);
  auto* next = arena.take<kernels::Run>(count * (pieces + blocks));
  auto* lists = arena.take<Runs>(blocks * count);
  std::uninitialized_value_construct_n(lists, blocks * count);

  for (Index region = 0; region < count; ++region) {
    for_each_piece(problem, plan, regions[region], [&](kernels::Run run) {
      Runs& list = lists[run.step / method.depth_block * count + region];
      run.step %= method.depth_block;
      // Neighbouring taps make one run, unless each has a scale.
      const auto carries_on = [&](const kernels::Run& last) {
        return method.pixel.header_bytes == 0 && last.step + last.inputs == run.step &&
               last.offset + last.inputs * method.pixel.input_bytes == run.offset;
      };
      if (!list.empty() && carries_on(list.back())) {
        next[-1].inputs += run.inputs;
      } else {
        *next++ = run;
        list = {next - list.size() - 1, next};
      }
    });
  }

  auto* steps = arena.take<Index>(blocks);
  std::size_t used = 0;
  for (Index block = 0; block < blocks; ++block) {
    if (!std::all_of(lists + block * count, lists + (block + 1) * count, std::ranges::empty))
      steps[used++] = block * method.depth_block;
  }
  if (used == 0) steps[used++] = 0;
  return {.regions = regions, .steps = {steps, used}, .lists = lists, .depth_block = method.depth_block};
}

}  // namespace oarlock::convolving
