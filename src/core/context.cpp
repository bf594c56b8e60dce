#include "oarlock/context.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/context_state.hpp"
#include "core/cpu.hpp"
#include "core/environment.hpp"
#include "core/text.hpp"

namespace oarlock {
namespace {

constinit std::atomic<int> chosen_threads = 0;

void check_threads(const char* operation, int threads) {
  if (threads < 0 || threads > max_threads) {
    fail(ErrorCode::invalid_argument, "{}: threads is {} but must be from 1 to {}, or 0 for the default",
         operation, threads, max_threads);
  }
}

int threads_of_process(bool is_tolerant) {
  const int chosen = chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : environment(is_tolerant).threads;
}

Machine this_machine(std::optional<Isa> cap, const Environment& settings) {
  const Isa isa = best_isa(std::min(settings.isa, cap.value_or(settings.isa)));
  return {.isa = isa,
          .l2_cache_bytes = settings.l2_cache_bytes,
          .has_byte_dot_product = has_byte_dot_product(isa),
          .has_bf16_dot_product = has_bf16_dot_product(isa),
          .follows_long_strides = follows_long_strides(),
          .prefers_near_prefetch = prefers_near_prefetch(),
          .prefers_one_stream = prefers_one_stream(),
          .prefers_l1_prefetch = prefers_l1_prefetch(),
          .has_distant_cores = has_distant_cores()};
}

}  // namespace

int num_threads() { return threads_of_process(false); }

void set_num_threads(int threads) {
  check_threads("set_num_threads", threads);
  chosen_threads.store(threads, std::memory_order_relaxed);
}

ContextState::ContextState(ContextOptions given)
    : Machine(this_machine(given.isa, environment(given.tolerant))), options(std::move(given)) {
  check_threads("Context", options.threads);
  const Environment& settings = environment(options.tolerant);
  if (options.backend.empty()) options.backend = settings.backend;
  if (options.lapack.empty()) options.lapack = settings.lapack;
  is_native = options.backend == "native";
  is_traced = !settings.trace.empty() && settings.trace != "0";
  is_direct = is_native && !is_traced;
}

int ContextState::default_threads() const {
  return options.executor ? std::clamp(options.executor->concurrency(), 1, max_threads)
                          : threads_of_process(options.tolerant);
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<ContextState>(options)) {}

int Context::threads() const { return state_of(*this).threads(); }

Isa Context::isa() const { return state_of(*this).isa; }

const ContextOptions& Context::options() const { return state_of(*this).options; }

}  // namespace oarlock
