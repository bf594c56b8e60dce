#include "crew.hpp"

#include <algorithm>
#include <thread>

namespace oarlock::ggml {

void Crew::Seat::become(State next) {
  state = next;
  state.notify_all();
}

Crew::State Crew::Seat::wait_while(State old) const {
  // Most waits are microseconds. Yielding after that matters when there are more threads than cores.
  constexpr int spins = 256, yields = 4096;
  for (int round = 0; state.load(std::memory_order_acquire) == old; ++round) {
    if (round >= spins + yields) {
      state.wait(old);
    } else if (round >= spins) {
      std::this_thread::yield();
    } else {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
  }
  return state;
}

void Crew::run(int count, Task task, void* argument) {
  const int seated = std::min(count, present_);
  for (int member = 1; member < seated; ++member) {
    seats_[member].task = task;
    seats_[member].argument = argument;
    seats_[member].become(offered);
  }
  task(argument, 0);
  for (int index = seated; index < count; ++index) task(argument, index);
  for (int member = 1; member < seated; ++member) {
    // A task that was not begun is taken back.
    State expected = offered;
    if (seats_[member].state.compare_exchange_strong(expected, idle)) task(argument, member);
    seats_[member].wait_while(running);
  }
}

void Crew::dismiss() {
  for (int member = 1; member < present_; ++member) seats_[member].become(dismissed);
}

void Crew::serve(int member) {
  Seat& seat = seats_[member];
  while (seat.wait_while(idle) != dismissed) {
    State expected = offered;
    if (!seat.state.compare_exchange_strong(expected, running)) continue;
    seat.task(seat.argument, member);
    seat.become(idle);
  }
  seat.state = idle;
}

}  // namespace oarlock::ggml
