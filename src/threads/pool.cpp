#include "threads/pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "core/lazy.hpp"
#include "core/system.hpp"

namespace oarlock {
namespace {

/// Long enough to bridge the gaps between the layers of a model, and short enough to count as idle.
constexpr std::chrono::microseconds spin_time{100};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Lets one thread wait for a condition on atomics: it spins for a while, then sleeps.
class Waiter {
 public:
  template <class Condition>
  void wait_until(Condition holds) {
    if (holds()) return;
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    do {
      for (int spin = 0; spin < 32; ++spin) {
        relax();
        if (holds()) return;
      }
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    asleep_ = true;
    woken_.wait(lock, holds);
    asleep_ = false;
  }

  /// Call after making the condition true.
  void wake() {
    if (!asleep_) return;
    { const std::lock_guard lock(mutex_); }
    woken_.notify_one();
  }

 private:
  std::atomic<bool> asleep_ = false;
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

struct Pool::Job {
  Task task;
  void* argument;
  int index;
};

/// A thread and its mailbox. A caller owns the worker from `offer` until `settle`.
class alignas(cache_line) Pool::Worker {
 public:
  bool offer(const Job& job) {
    State expected = idle;
    if (!state_.compare_exchange_strong(expected, reserved)) return false;
    job_ = job;
    state_.store(offered, std::memory_order_release);
    ++offers_;
    worker_.wake();
    return true;
  }

  /// Sees the offered job done, on the calling thread if the worker has not begun it.
  void settle() {
    State expected = offered;
    if (state_ == offered && state_.compare_exchange_strong(expected, reserved)) {
      work();
    } else {
      caller_.wait_until([this] { return state_ == done; });
    }
    state_.store(idle, std::memory_order_release);
  }

  [[noreturn]] void serve() {
    prepare_worker_thread();
    for (unsigned seen = 0;;) {
      // Counting offers keeps a worker that woke too late for one job awake for the next.
      worker_.wait_until([&] { return offers_ != seen; });
      seen = offers_;
      State expected = offered;
      if (!state_.compare_exchange_strong(expected, running)) continue;
      work();
      state_ = done;
      caller_.wake();
    }
  }

  Worker* next_in_call = nullptr;

 private:
  enum State { idle, reserved, offered, running, done };

  void work() const { job_.task(job_.argument, job_.index); }

  std::atomic<State> state_ = idle;
  std::atomic<unsigned> offers_ = 0;
  Job job_{};
  alignas(cache_line) Waiter worker_;
  Waiter caller_;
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

int Pool::grow(int wanted) {
  if (const int size = size_.load(std::memory_order_acquire); size >= wanted) return size;
  const std::lock_guard lock(growing_);
  const SignalsBlocked blocked;
  try {
    while (size_ < wanted) {
      auto worker = std::make_unique<Worker>();
      std::thread(&Worker::serve, worker.get()).detach();
      workers_[static_cast<std::size_t>(size_)] = worker.release();
      ++size_;
    }
  } catch (const std::exception&) {
    // Out of threads or memory. The callers do the work, and a later call tries again.
  }
  return size_;
}

void Pool::run(int count, Task task, void* argument) {
  const int size = grow(std::min(count, max_threads) - 1);
  // In order, so that a task index meets the same worker, and its cache, from one call to the next.
  Worker* engaged = nullptr;
  int next = 1;
  for (int slot = 0; slot < size && next < count; ++slot) {
    Worker* worker = workers_[static_cast<std::size_t>(slot)];
    if (!worker->offer({task, argument, next})) continue;
    worker->next_in_call = std::exchange(engaged, worker);
    ++next;
  }
  if (count > 0) task(argument, 0);
  for (; next < count; ++next) task(argument, next);
  while (engaged != nullptr) std::exchange(engaged, engaged->next_in_call)->settle();
}

}  // namespace oarlock
