// Eight threads mix every operation, fork, and meet failing allocations, for OARLOCK_SOAK_SECONDS.

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <thread>

#include "load/allocations.hpp"
#include "load/jobs.hpp"
#include "support/machine.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Clock = std::chrono::steady_clock;

/// What the process holds while no call runs.
struct Holdings {
  static Holdings now() {
    Holdings held;
    std::int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    held.resident_bytes = pages * sysconf(_SC_PAGESIZE);
    held.open_files = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    return held;
  }

  std::int64_t heap_bytes = bytes_in_use();
  std::int64_t resident_bytes = 0;
  std::int64_t open_files = 0;
};

class Soak : public ::testing::Test {
 protected:
  Soak() {
    for (const Job& job : jobs) expected.push_back(job.run(context_for_jobs(1)));
  }

  /// Returns what is wrong, or nothing. Running out of memory is right only if an allocation may fail.
  std::string try_job(std::size_t index, int threads, unsigned odds, unsigned seed) {
    const Context context = context_for_jobs(threads);
    Tensor result;
    try {
      fail_allocations(odds, seed);
      result = jobs[index].run(context);
      fail_allocations(0);
    } catch (const std::exception& thrown) {
      fail_allocations(0);
      const auto* error = dynamic_cast<const Error*>(&thrown);
      const bool is_out_of_memory = error != nullptr
                                        ? error->code() == ErrorCode::out_of_memory
                                        : dynamic_cast<const std::bad_alloc*>(&thrown) != nullptr;
      refusals.fetch_add(1, std::memory_order_relaxed);
      return is_out_of_memory && (odds > 0 || threads > 1) ? "" : jobs[index].name + ": " + thrown.what();
    }
    results.fetch_add(1, std::memory_order_relaxed);
    const Tensor& right = expected[index];
    const bool is_right =
        result.shape() == right.shape() &&
        std::memcmp(result.data(), right.data(), right.size() * size_of(right.dtype())) == 0;
    return is_right ? "" : jobs[index].name + ": wrong result";
  }

  void call_until(Clock::time_point end, unsigned seed) {
    fail_allocations(0);
    std::mt19937 random(seed);
    do {
      const std::size_t index = random() % jobs.size();
      const int threads = 1 + static_cast<int>(random() % 4);
      const unsigned odds = std::array{0U, 0U, 0U, 3U, 30U, 1000U}[random() % 6];
      const unsigned dice = random();
      if (random() % 50 == 0 && can_fork_among_threads()) {
        EXPECT_TRUE(succeeds_in_child([&] { return try_job(index, threads, odds, dice).empty(); }))
            << jobs[index].name;
        ++forks;
      } else {
        EXPECT_EQ(try_job(index, threads, odds, dice), "");
      }
    } while (Clock::now() < end && !HasFailure());
  }

  /// Each round has new threads, whose scratch memory has yet to be allocated.
  void run_for(std::chrono::duration<double> time) {
    const Clock::time_point end = Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
    do {
      const Clock::time_point end_of_round = std::min(end, Clock::now() + std::chrono::milliseconds(500));
      std::array<std::jthread, 8> callers;
      for (std::jthread& caller : callers)
        caller = std::jthread([=, this, seed = ++seeds] { call_until(end_of_round, seed); });
    } while (Clock::now() < end && !HasFailure());
  }

  const std::vector<Job> jobs = make_jobs(1);
  std::vector<Tensor> expected;
  unsigned seeds = 0;
  std::atomic<std::int64_t> results = 0, refusals = 0, forks = 0;
};

TEST_F(Soak, GivesNoWrongResultAndHoldsNoMoreAtTheEnd) {
  const char* chosen = std::getenv("OARLOCK_SOAK_SECONDS");
  const std::chrono::duration<double> time(chosen != nullptr ? std::stod(chosen) : 3);
  fail_allocations(0);
  fail_allocations_elsewhere(4);
  run_for(0.2 * time);
  const Holdings early = Holdings::now();
  run_for(0.8 * time);
  fail_allocations_elsewhere(0);
  const Holdings late = Holdings::now();

  std::cout << results << " right results, " << refusals << " out of memory, " << forks << " forks. Heap "
            << early.heap_bytes << " then " << late.heap_bytes << " bytes; resident " << early.resident_bytes
            << " then " << late.resident_bytes << ".\n";
  EXPECT_GT(results, 0);
  EXPECT_EQ(late.open_files, early.open_files);
  // A short run ends before the workers' scratch memory and malloc's arenas have reached their sizes.
  if (time < std::chrono::minutes(1)) return;
  EXPECT_GT(refusals, 0);
  EXPECT_LT(late.heap_bytes, early.heap_bytes + (64 << 10));
  EXPECT_LT(late.resident_bytes, early.resident_bytes * 3 / 2);
}

}  // namespace
}  // namespace oarlock::test
