#include "threads/parallel.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <thread>

#include "support/support.hpp"
#include "threads/float_modes.hpp"
#include "threads/interruption.hpp"

namespace oarlock::test {
namespace {

using namespace std::chrono_literals;

bool runs_each_item_once(const Context& context, int threads, Index items) {
  std::vector<std::atomic<int>> runs(static_cast<std::size_t>(items));
  parallel_for(state_of(context), threads, items,
               [&](Index item) { ++runs[static_cast<std::size_t>(item)]; });
  return std::ranges::all_of(runs, [](const auto& count) { return count == 1; });
}

auto running_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                       std::filesystem::directory_iterator());
}

TEST(Pool, ServesManyCallersAtOnce) {
  std::vector<std::jthread> callers(8);
  for (auto& caller : callers) {
    caller = std::jthread([] {
      for (int call = 0; call < 300; ++call) EXPECT_TRUE(runs_each_item_once({}, 1 + call % 7, call % 20));
    });
  }
}

/// Each item waits for all the others, so each needs a thread of its own.
void meet(
    int threads, const std::function<void(Index)>& then = [](Index) {}) {
  std::atomic<int> arrived = 0;
  parallel_for(state_of({}), threads, threads, [&](Index item) {
    const auto deadline = std::chrono::steady_clock::now() + 300s;
    for (++arrived; arrived < threads; std::this_thread::sleep_for(100us))
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    then(item);
  });
}

TEST(Pool, ScalesToManyWorkers) {
  meet(96);
  EXPECT_TRUE(runs_each_item_once({}, 96, 1000));
  EXPECT_TRUE(runs_each_item_once({}, 150, 1000));
}

TEST(Pool, RunsItemsSideBySideEvenAfterSleeping) {
  for (const int threads : {2, 7, 2}) {
    meet(threads);
    std::this_thread::sleep_for(5ms);
  }
}

TEST(Pool, TakesOverTheShareOfAThreadThatIsHeldUp) {
  std::atomic<int> done = 0;
  parallel_for(state_of({}), 2, 10, [&](Index item) {
    const auto deadline = std::chrono::steady_clock::now() + 300s;
    for (++done; item == 0 && done < 10; std::this_thread::yield())
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
  });
  EXPECT_EQ(done, 10);
}

TEST(Pool, SleepsWhenIdle) {
  meet(4);
  std::this_thread::sleep_for(100ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(300ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
}

TEST(Pool, StartsOnFirstUseAndAgainAfterAFork) {
  ASSERT_TRUE(runs_each_item_once({}, 2, 2));
  EXPECT_TRUE(succeeds_in_child([] {
    const auto before = running_threads();
    const bool stays_alone = runs_each_item_once({}, 1, 9) && running_threads() == before;
    return stays_alone && runs_each_item_once({}, 3, 9) && running_threads() >= before + 2;
  }));
}

TEST(Pool, WorksWhenNoThreadCanStart) {
  EXPECT_TRUE(succeeds_in_child([] {
    pthread_attr_t impossible_stack;
    pthread_attr_init(&impossible_stack);
    pthread_attr_setstacksize(&impossible_stack, std::size_t{1} << 60);
    pthread_setattr_default_np(&impossible_stack);
    const auto before = running_threads();
    return runs_each_item_once({}, 4, 50) && running_threads() == before;
  }));
}

TEST(Parallel, WorkersTakeTheCallersFloatingPointModes) {
  meet(3);
  for (const int direction : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(direction);
    const FloatModes callers = FloatModes::current();
    meet(3, [&](Index) { EXPECT_EQ(FloatModes::current(), callers); });
  }
}

TEST(Parallel, AWorkersExceptionReachesTheCaller) {
  EXPECT_TRUE(refuses(ErrorCode::out_of_memory, "item 1", [] {
    meet(2, [](Index item) {
      if (item == 1) throw Error(ErrorCode::out_of_memory, "item 1");
    });
  }));
  EXPECT_TRUE(runs_each_item_once({}, 2, 8));
}

TEST(Parallel, AnInterruptionStopsEveryThreadAndIsCheckedByTheCallerAlone) {
  static std::thread::id caller;
  caller = std::this_thread::get_id();
  EXPECT_TRUE(refuses(ErrorCode::io, "stop", [] {
    const Interruptible interruptible([] {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      throw Error(ErrorCode::io, "stop");
    });
    meet(3, [](Index) {
      while (true) stop_if_interrupted(1e6);
    });
  }));
  EXPECT_NO_THROW(meet(3, [](Index) { stop_if_interrupted(); }));
}

TEST(Parallel, UsesTheHostsExecutorButNotForANestedLoop) {
  struct Backwards : Executor {
    int concurrency() const override { return 5; }
    void run(int count, Task task, void* argument) override {
      tasks += count;
      while (count-- > 0) task(argument, count);
    }
    int tasks = 0;
  };
  const auto executor = std::make_shared<Backwards>();
  const Context context({.executor = executor});
  EXPECT_TRUE(runs_each_item_once(context, context.threads(), 23));
  EXPECT_EQ(executor->tasks, 5);
  parallel_for(state_of(context), 2, 2, [&](Index) { EXPECT_TRUE(runs_each_item_once(context, 3, 6)); });
  EXPECT_EQ(executor->tasks, 5 + 2);
}

}  // namespace
}  // namespace oarlock::test
