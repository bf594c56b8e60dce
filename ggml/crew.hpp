#pragma once

#include <atomic>
#include <vector>

#include "oarlock/executor.hpp"

namespace oarlock::ggml {

/// ggml's threads, lent to Oarlock for one node of a graph. The first leads, and the others `serve`. There is
/// thus one pool, whether ggml's is OpenMP's or its own.
class Crew final : public Executor {
 public:
  explicit Crew(int threads) : seats_(static_cast<std::size_t>(threads)) {}

  int concurrency() const override { return static_cast<int>(seats_.size()); }

  /// For the leader. ggml may have got fewer threads than it asked for.
  void begin(int present) { present_ = present; }
  void run(int count, Task task, void* argument) override;
  void dismiss();

  /// Runs the tasks of this number until it is dismissed.
  void serve(int member);

 private:
  enum State { idle, offered, running, dismissed };

  /// Two cache lines apart, as prefetchers take lines in pairs.
  struct alignas(128) Seat {
    std::atomic<State> state = idle;
    Task task = nullptr;
    void* argument = nullptr;

    void become(State next);
    State wait_while(State old) const;
  };

  std::vector<Seat> seats_;
  int present_ = 1;
};

}  // namespace oarlock::ggml
