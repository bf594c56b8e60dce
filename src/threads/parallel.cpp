#include "threads/parallel.hpp"

#include <atomic>
#include <exception>
#include <utility>

#include "threads/float_modes.hpp"
#include "threads/pool.hpp"

namespace oarlock {
namespace {

constinit thread_local bool inside_task = false;

struct ParallelLoop {
  ItemFunction body;
  Index items;
  Index threads;
  FloatModes modes = FloatModes::current();
  std::exception_ptr error = {};
  std::atomic<bool> failed = false;
  alignas(cache_line) std::atomic<Index> handed_out = 0;

  void work_from(Index item) noexcept {
    const FloatModes own_modes = FloatModes::current();
    if (modes != own_modes) modes.apply();
    const bool was_inside = std::exchange(inside_task, true);
    try {
      while (item < items && !failed.load(std::memory_order_relaxed)) {
        body(item);
        if (items == threads) break;
        item = threads + handed_out.fetch_add(1, std::memory_order_relaxed);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    inside_task = was_inside;
    if (modes != own_modes) own_modes.apply();
  }
};

}  // namespace

bool in_parallel_task() { return inside_task; }

void run_on_threads(const ContextState& context, int threads, Index items, ItemFunction body) {
  if (inside_task) {
    for (Index item = 0; item < items; ++item) body(item);
    return;
  }
  ParallelLoop loop{.body = body, .items = items, .threads = std::min<Index>(threads, items)};
  Executor& executor = context.options.executor ? *context.options.executor : Pool::instance();
  executor.run(
      static_cast<int>(loop.threads),
      [](void* erased, int index) { static_cast<ParallelLoop*>(erased)->work_from(index); }, &loop);
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace oarlock
