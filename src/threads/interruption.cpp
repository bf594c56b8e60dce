#include "threads/interruption.hpp"

#include <utility>

namespace oarlock {
namespace {

/// A check may wait milliseconds for a lock, as Python's does.
constexpr std::chrono::milliseconds between_checks{100};

void run_check_if_due(detail::Interruption& interruption) {
  const auto now = std::chrono::steady_clock::now();
  if (now < interruption.next_check) return;
  const bool is_first_look = interruption.next_check.time_since_epoch().count() == 0;
  interruption.next_check = now + between_checks;
  if (is_first_look) return;
  // The check may itself call the library.
  const detail::Watch watch = std::exchange(this_threads_watch, {});
  try {
    interruption.check();
  } catch (...) {
    interruption.thrown = std::current_exception();
    interruption.has_thrown = true;
  }
  this_threads_watch = watch;
}

}  // namespace

constinit thread_local detail::Watch this_threads_watch;

void stop_if_interrupted() {
  detail::Watch& watch = this_threads_watch;
  if (watch.interruption == nullptr) return;
  watch.work_since_look = 0;
  if (watch.runs_checks && !watch.interruption->has_thrown) run_check_if_due(*watch.interruption);
  if (watch.interruption->has_thrown) std::rethrow_exception(watch.interruption->thrown);
}

Interruptible::Interruptible(void (*check)()) noexcept
    : interruption_{check}, outer_(std::exchange(this_threads_watch, {&interruption_, true})) {}

Interruptible::~Interruptible() { this_threads_watch = outer_; }

}  // namespace oarlock
