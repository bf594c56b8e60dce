#include "threads/parallel.hpp"

#include <array>
#include <atomic>
#include <exception>
#include <utility>

#include "core/environment.hpp"
#include "threads/float_modes.hpp"
#include "threads/interruption.hpp"
#include "threads/pool.hpp"

namespace oarlock {
namespace {

constinit thread_local bool inside_task = false;

class ParallelLoop {
 public:
  ParallelLoop(ItemFunction body, Index items, int threads) : body_(body), items_(items), threads_(threads) {
    for (int thread = 0; items > threads && thread < threads; ++thread) begun_of(thread) = 1;
  }

  void work_as(int thread) noexcept {
    const FloatModes own_modes = FloatModes::current();
    if (modes_ != own_modes) modes_.apply();
    const bool was_inside = std::exchange(inside_task, true);
    detail::Watch& watch = this_threads_watch;
    const detail::Watch own_watch = watch;
    const bool is_helper = watch.interruption != interruption_;
    if (is_helper) watch = {interruption_};
    try {
      if (!has_failed()) body_(thread);
      for (int other = 0; items_ > threads_ && other < std::min(threads_, shares_in_reach); ++other)
        finish_share((thread + other) % threads_);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    if (is_helper) watch = own_watch;
    inside_task = was_inside;
    if (modes_ != own_modes) own_modes.apply();
  }

  void throw_any_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  /// A thread helps only its neighbours, or a loop would end with every thread reading every counter.
  static constexpr int shares_in_reach = 8;

  /// Up to 128 threads, each counter has a cache line to itself.
  Index& begun_of(int thread) {
    constexpr int per_line = cache_line / sizeof(Index);
    return begun_[static_cast<std::size_t>(threads_ * per_line <= max_threads ? thread * per_line : thread)];
  }

  bool has_failed() const { return failed_.load(std::memory_order_relaxed); }

  void finish_share(int owner) {
    const std::atomic_ref begun(begun_of(owner));
    const auto item_after = [&](Index count) { return owner + count * threads_; };
    // Looking first leaves a finished share's line in every core's cache.
    while (item_after(begun.load(std::memory_order_relaxed)) < items_ && !has_failed()) {
      const Index item = item_after(begun.fetch_add(1, std::memory_order_relaxed));
      if (item < items_) body_(item);
    }
  }

  ItemFunction body_;
  Index items_;
  int threads_;
  FloatModes modes_ = FloatModes::current();
  detail::Interruption* interruption_ = this_threads_watch.interruption;
  std::exception_ptr error_;
  std::atomic<bool> failed_ = false;
  /// How many items of each thread's share have been taken.
  alignas(cache_line) std::array<Index, max_threads> begun_;
};

}  // namespace

bool in_parallel_task() { return inside_task; }

void run_on_threads(const ContextState& context, int threads, Index items, ItemFunction body) {
  if (inside_task) {
    for (Index item = 0; item < items; ++item) body(item);
    return;
  }
  const auto tasks = static_cast<int>(std::min<Index>({threads, items, max_threads}));
  ParallelLoop loop(body, items, tasks);
  Executor& executor = context.options.executor ? *context.options.executor : Pool::instance();
  executor.run(
      tasks, [](void* erased, int index) { static_cast<ParallelLoop*>(erased)->work_as(index); }, &loop);
  loop.throw_any_error();
}

}  // namespace oarlock
