#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "core/environment.hpp"
#include "oarlock/executor.hpp"

namespace oarlock {

/// The default executor. Tasks spread through a tree, so waking and joining n threads takes log n steps. Each
/// thread takes back whatever its helper has not begun, so no call waits for a worker that is asleep, busy or
/// could not be started.
class Pool final : public Executor {
 public:
  /// The process's pool. It is never destroyed, and the child of a fork gets a new one.
  static Pool& instance();

  int concurrency() const override;
  void run(int count, Task task, void* argument) override;

 private:
  class Worker;
  struct Job;

  /// Starts workers until there are `wanted`, or the system refuses.
  void grow(int wanted);
  /// An idle worker for a task, if there is one.
  Worker* hire(int task);
  /// Offers the upper half of a job to a worker, does the same with the lower half, and sees both done.
  void share(const Job& job);

  std::mutex growing_;
  std::atomic<int> size_ = 0;
  std::array<Worker*, max_threads> workers_{};
  Pool* inherited_ = nullptr;  // The pool from before a fork, kept in sight of leak checkers.
};

}  // namespace oarlock
