#pragma once

#include "oarlock/interrupt.hpp"

// The places at which a long call may stop. See `Interruptible`.

namespace oarlock {

extern constinit thread_local detail::Watch this_threads_watch;

/// Throws if the call has been interrupted. On the thread that began it, this runs the check when that is
/// due.
void stop_if_interrupted();

inline constexpr double multiplications_between_looks = 1e7;

/// The same for a loop of short steps, each of about `multiplications`. It reads the clock only now and then.
inline void stop_if_interrupted(double multiplications) {
  detail::Watch& watch = this_threads_watch;
  if (watch.interruption != nullptr &&
      (watch.work_since_look += multiplications) > multiplications_between_looks)
    stop_if_interrupted();
}

}  // namespace oarlock
