#pragma once

#include <atomic>
#include <chrono>
#include <exception>

#include "oarlock/export.hpp"

namespace oarlock {

namespace detail {
struct Interruption {
  void (*check)() = nullptr;
  std::chrono::steady_clock::time_point next_check = {};
  std::exception_ptr thrown = {};
  std::atomic<bool> has_thrown = false;
};

/// What one thread knows of the interruption that its work is under.
struct Watch {
  Interruption* interruption = nullptr;
  bool runs_checks = false;
  double work_since_look = 0;
};
}  // namespace detail

/// While one lives, its thread's long calls run `check` on that thread about ten times a second. If `check`
/// throws, the call stops and throws the same. Its outputs are then partly written, but a packed weight or a
/// cache never is. A vendor's routine runs to its end.
class OARLOCK_API Interruptible {
 public:
  explicit Interruptible(void (*check)()) noexcept;
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

 private:
  detail::Interruption interruption_;
  detail::Watch outer_;
};

}  // namespace oarlock
