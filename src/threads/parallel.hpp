#pragma once

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/context_state.hpp"

namespace oarlock {

/// A reference to a callable that takes an item's number.
class ItemFunction {
 public:
  template <class Body>
  explicit ItemFunction(const Body& body)
      : body_(&body),
        call_([](const void* erased, Index item) { (*static_cast<const Body*>(erased))(item); }) {}

  void operator()(Index item) const { call_(body_, item); }

 private:
  const void* body_;
  void (*call_)(const void*, Index);
};

/// Whether this thread is inside a task, where further parallel loops run inline.
bool in_parallel_task();

/// How many threads a job is worth. `work_per_thread` is the least that pays for waking one: about 5 µs.
inline int threads_for(const ContextState& context, double work, double work_per_thread) {
  if (work < 2 * work_per_thread || in_parallel_task()) return 1;
  return static_cast<int>(std::min<double>(context.threads(), work / work_per_thread));
}

void run_on_threads(const ContextState& context, int threads, Index items, ItemFunction body);

/// Calls `body(item)` for each item in [0, items) on up to `threads` threads, under the caller's
/// floating-point modes. Thread t takes items t, t + threads and so on, and then helps its neighbours. The
/// first exception stops the items not yet begun, and is thrown again here.
template <class Body>
void parallel_for(const ContextState& context, int threads, Index items, const Body& body) {
  if (threads > 1 && items > 1) return run_on_threads(context, threads, items, ItemFunction(body));
  for (Index item = 0; item < items; ++item) body(item);
}

/// Calls `body(begin, end)` on one even share of [0, count) for each thread. Shares begin at multiples of
/// `step`.
template <class Body>
void parallel_ranges(const ContextState& context, int threads, Index count, Index step, const Body& body) {
  if (count == 0) return;
  if (threads <= 1) return body(Index{0}, count);
  const Index steps = ceil_div(count, step);
  const Index shares = std::min<Index>(threads, steps);
  parallel_for(context, threads, shares, [&](Index share) {
    body(even_split(steps, shares, share) * step,
         std::min(even_split(steps, shares, share + 1) * step, count));
  });
}

}  // namespace oarlock
