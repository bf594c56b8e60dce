#pragma once

#include "oarlock/export.hpp"

namespace oarlock {

/// Lends the library threads. Implement it to run on a host's pool instead of Oarlock's own.
class OARLOCK_API Executor {
 public:
  /// Never throws, and never waits for a task that has not begun.
  using Task = void (*)(void* argument, int index);

  virtual ~Executor() = default;

  /// How many tasks can usefully run at once.
  virtual int concurrency() const = 0;

  /// Calls `task(argument, index)` once for each index in [0, count), in any order on any threads, and
  /// returns when all have returned. Several threads may call it at once.
  virtual void run(int count, Task task, void* argument) = 0;
};

}  // namespace oarlock
