#include "trace/trace.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "threads/parallel.hpp"

namespace oarlock {

using Clock = std::chrono::steady_clock;

/// `operands` and `options` are JSON text. A tree would allocate in its destructor, which ends the process if
/// memory has run out.
struct Trace::Call {
  const char* operation = nullptr;
  int threads = 0;
  std::string backend = "native";
  std::string operands;
  std::string options;
  std::string shapes;
  std::string plan;
  int exceptions_before = std::uncaught_exceptions();
  Clock::time_point start = {};
};

namespace {

std::string as_json(const nlohmann::json& scalar) {
  return scalar.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Where records go: to a file, or into the totals that are printed at exit.
class Sink {
 public:
  static Sink& instance() {
    const auto make = [] { return std::make_unique<Sink>(environment(true).trace); };
    // The child of a fork keeps its own totals, since the parent's lock may be in any state.
    if (const Sink& sink = current.get(make); sink.file_ < 0 && sink.process_ != getpid()) current.abandon();
    return current.get(make);
  }

  explicit Sink(const std::string& setting) {
    if (setting != "1") {
      file_ = open(setting.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
      if (file_ < 0)
        fail(ErrorCode::io, "OARLOCK_TRACE is '{}', which cannot be written: {}", setting,
             std::strerror(errno));
    } else if (!prints_at_exit.exchange(true)) {
      std::atexit([] { instance().print_totals(); });
    }
  }
  ~Sink() {
    if (file_ >= 0) close(file_);
  }
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;

  void add(const Trace::Call& call, std::chrono::nanoseconds time) {
    if (file_ < 0) {
      const std::string row = text("{:<14} {:<10}{}{}", call.operation, call.backend, call.shapes,
                                   call.plan.empty() ? "" : text("  ({})", call.plan));
      const std::lock_guard lock(mutex_);
      Total& total = totals_[row];
      ++total.calls;
      total.time += time;
      return;
    }
    // One appending write for each line keeps lines whole among threads and processes.
    const std::string line =
        text(R"({{"op":"{}","backend":{},"threads":{},"operands":[{}]{}{},"ns":{}}})", call.operation,
             as_json(call.backend), call.threads, call.operands, call.options,
             call.plan.empty() ? "" : text(R"(,"plan":"{}")", call.plan), time.count()) +
        '\n';
    if (write(file_, line.data(), line.size()) != std::ssize(line) && !has_warned_.exchange(true)) {
      std::perror("oarlock: the file of OARLOCK_TRACE is incomplete");
    }
  }

 private:
  struct Total {
    Index calls = 0;
    std::chrono::duration<double, std::milli> time = {};
  };

  void print_totals() {
    const std::lock_guard lock(mutex_);
    if (totals_.empty()) return;
    std::multimap<double, std::string, std::greater<>> slowest_first;
    for (const auto& [row, total] : totals_) {
      slowest_first.emplace(total.time.count(),
                            text("{:>10} {:>12.3f}  {}\n", total.calls, total.time.count(), row));
    }
    std::string table = text("oarlock trace\n{:>10} {:>12}  {:<14} {:<10} operands\n", "calls", "total ms",
                             "operation", "back end");
    for (const auto& [time, row] : slowest_first) table += row;
    std::fputs(table.c_str(), stderr);
  }

  static inline constinit Lazy<Sink> current;
  static inline constinit std::atomic<bool> prints_at_exit = false;

  pid_t process_ = getpid();
  int file_ = -1;
  std::atomic<bool> has_warned_ = false;
  std::mutex mutex_;
  std::map<std::string, Total> totals_;
};

constinit thread_local Trace::Call* outermost_call = nullptr;

void add_operand(Trace::Call& call, DType dtype, const Dims& shape, const Dims& strides) {
  call.operands += text(R"({}{{"dtype":"{}","shape":{},"strides":{}}})", call.operands.empty() ? "" : ",",
                        dtype, shape, strides);
  constexpr std::size_t widest_summary = 100;
  if (call.shapes.size() < widest_summary) call.shapes += text(" {}{}", dtype, shape);
}

}  // namespace

void Trace::begin(const ContextState& context, const char* operation,
                  std::initializer_list<const ConstView*> operands) {
  if (outermost_call != nullptr || in_parallel_task()) return;
  try {
    Sink::instance();
  } catch (const Error& error) {
    static constinit std::atomic<bool> has_said = false;
    if (!context.options.tolerant) throw;
    if (!has_said.exchange(true)) std::fprintf(stderr, "oarlock: %s\n", error.what());
    return;
  }
  auto call = std::make_unique<Call>();
  call->operation = operation;
  call->threads = context.threads();
  for (const ConstView* view : operands) {
    if (*view) add_operand(*call, view->dtype(), view->shape(), view->strides());
  }
  outermost_call = call_ = call.release();
  call_->start = Clock::now();
}

void Trace::operand(DType dtype, const Dims& shape, const Dims& strides) const {
  add_operand(*call_, dtype, shape, strides);
  call_->start = Clock::now();
}

void Trace::option(const char* name, double value) const {
  call_->options += text(R"(,"{}":{})", name, as_json(value));
  call_->start = Clock::now();
}

void Trace::option(const char* name, std::string_view value) const {
  call_->options += text(R"(,"{}":{})", name, as_json(value));
  call_->start = Clock::now();
}

void Trace::served_by(std::string_view backend) {
  if (outermost_call != nullptr) outermost_call->backend = backend;
}

void Trace::planned(std::string_view plan) {
  if (outermost_call != nullptr && outermost_call->plan.empty()) outermost_call->plan = plan;
}

void Trace::end() noexcept {
  const auto time = Clock::now() - call_->start;
  const std::unique_ptr<Call> call(std::exchange(outermost_call, nullptr));
  if (std::uncaught_exceptions() > call->exceptions_before) return;
  try {
    Sink::instance().add(*call, time);
  } catch (const std::bad_alloc&) {
    std::fputs("oarlock: no memory to trace a call\n", stderr);
  }
}

}  // namespace oarlock
