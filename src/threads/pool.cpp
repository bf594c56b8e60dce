#include "threads/pool.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <memory>
#include <numeric>
#include <thread>

#include "core/affinity.hpp"
#include "core/arithmetic.hpp"
#include "core/lazy.hpp"

namespace oarlock {
namespace {

/// Long enough to bridge the gaps between the layers of a model, and short enough to count as idle.
constexpr std::chrono::microseconds spin_between_calls{100};
/// While a call lasts, more work is likely and the wait is only for a straggler. Waking costs some 50 µs.
constexpr std::chrono::microseconds spin_within_call{1000};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
bool spin_until(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + spin_between_calls;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      if (holds()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Lets one thread wait for a condition on atomics: it spins for a while, then sleeps.
class Waiter {
 public:
  template <class Condition, class CallLasts>
  void wait_until(Condition holds, CallLasts call_lasts) {
    if (holds()) return;
    if (spin_until(holds)) return;
    // The round in which the call ends is followed by a whole one.
    bool lasted = call_lasts();
    for (auto spun = spin_between_calls; lasted && spun < spin_within_call; spun += spin_between_calls) {
      lasted = call_lasts();
      if (spin_until(holds)) return;
    }
    std::unique_lock lock(mutex_);
    asleep_ = true;
    woken_.wait(lock, holds);
    asleep_ = false;
  }

  /// Call after making the condition true.
  void wake() {
    // A fork that was under way when the pool began runs no handler, and leaves the child dead workers.
    if (!asleep_ || getpid() != process_) return;
    { const std::lock_guard lock(mutex_); }
    woken_.notify_one();
  }

 private:
  std::atomic<bool> asleep_ = false;
  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable woken_;
};

/// New threads inherit the mask, so workers never receive the host's signals.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_{};
};

constinit Lazy<Pool> process_pool;
constinit Pool* pool_before_fork = nullptr;
constinit pthread_once_t fork_handler_registered = PTHREAD_ONCE_INIT;

}  // namespace

/// The tasks [first, end) of one call.
struct Pool::Job {
  Task task;
  void* argument;
  int first;
  int end;
};

/// A thread and its mailbox. Whoever hires it owns it until `settle`. A hand-over moves one cache line each
/// way: the owner's flag lies on another, which stays with a caller that comes back.
class Pool::Worker {
 public:
  bool hire() {
    return !is_hired_.load(std::memory_order_relaxed) && !is_hired_.exchange(true, std::memory_order_acquire);
  }

  void offer(const Job& job) {
    job_ = job;
    state_ = offered;
    worker_.wake();
  }

  /// Waits for the job if the worker has begun it. Otherwise takes it back, and returns false.
  bool settle() {
    State expected = offered;
    const bool was_begun = state_ != offered || !state_.compare_exchange_strong(expected, withdrawn);
    if (was_begun) owner_.wait_until([this] { return state_ == idle; }, [] { return true; });
    is_hired_.store(false, std::memory_order_release);
    return was_begun;
  }

  [[noreturn]] void serve(Pool& pool) {
    for (;;) {
      // A withdrawn job counts too, so that a worker that woke too late for it stays awake for the next.
      worker_.wait_until([this] { return state_ != idle; },
                         [this] { return is_hired_.load(std::memory_order_relaxed); });
      State found = state_;
      if (!state_.compare_exchange_strong(found, found == offered ? running : idle) || found != offered)
        continue;
      pool.share(job_);
      state_ = idle;
      owner_.wake();
    }
  }

 private:
  enum State { idle, offered, running, withdrawn };

  alignas(cache_line) std::atomic<State> state_ = idle;
  Job job_{};
  // Two lines apart, as prefetchers take lines in pairs.
  alignas(2 * cache_line) std::atomic<bool> is_hired_ = false;
  alignas(2 * cache_line) Waiter worker_;
  Waiter owner_;
};

Pool& Pool::instance() {
  return process_pool.get([] {
    // The child has none of the workers, and their locks may be in any state.
    pthread_once(&fork_handler_registered, [] {
      pthread_atfork(nullptr, nullptr, [] {
        if (Pool* inherited = process_pool.abandon()) pool_before_fork = inherited;
      });
    });
    auto pool = std::make_unique<Pool>();
    pool->inherited_ = pool_before_fork;
    return pool;
  });
}

int Pool::concurrency() const { return num_threads(); }

void Pool::grow(int wanted) {
  if (size_.load(std::memory_order_relaxed) >= wanted) return;
  // Whoever holds it is starting workers already, or was left behind by a fork.
  const std::unique_lock lock(growing_, std::try_to_lock);
  if (!lock) return;
  const SignalsBlocked blocked;
  try {
    const auto cpus = std::make_shared<const Cpus>(cpus_for_threads());
    while (size_ < wanted) {
      const auto slot = static_cast<std::size_t>(size_);
      auto worker = std::make_unique<Worker>();
      std::thread([this, cpus, slot, self = worker.get()] {
        prepare_worker_thread(*cpus, slot + 1);
        self->serve(*this);
      }).detach();
      workers_[slot] = worker.release();
      ++size_;
    }
  } catch (const std::exception&) {
    // Out of threads or memory. The callers do the work, and a later call tries again.
  }
}

Pool::Worker* Pool::hire(int task) {
  // A task's own worker comes first, so that it meets the same cache from one call to the next.
  const int size = size_.load(std::memory_order_acquire);
  for (int step = 0; step < size; ++step) {
    const int slot = task - 1 + step;
    Worker* worker = workers_[static_cast<std::size_t>(slot < size ? slot : slot % size)];
    if (worker->hire()) return worker;
  }
  return nullptr;
}

void Pool::share(const Job& job) {
  const int middle = std::midpoint(job.end, job.first);
  Worker* helper = middle < job.end ? hire(middle) : nullptr;
  if (helper == nullptr) {
    for (int index = job.first; index < job.end; ++index) job.task(job.argument, index);
    return;
  }
  const Job upper{job.task, job.argument, middle, job.end};
  helper->offer(upper);
  share({job.task, job.argument, job.first, middle});
  if (!helper->settle()) share(upper);
}

void Pool::run(int count, Task task, void* argument) {
  grow(std::min(count, max_threads) - 1);
  share({task, argument, 0, count});
}

}  // namespace oarlock
