#include "call.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "host_limit.hpp"

// Not defined here: a preloaded definition would hide the program's own, such as NumPy's.
extern "C" [[gnu::weak, gnu::visibility("default")]] void xerbla_(const char* name, const int* position,
                                                                  std::size_t name_length);

namespace oarlock::dropin {
namespace {

constexpr int max_threads = 1024;

constinit std::atomic<int> chosen_threads = 0;

/// One for each thread count, made on first use and never destroyed. The first has the default count.
constinit std::array<std::atomic<const Context*>, max_threads + 1> contexts{};

/// The library itself reads `OARLOCK_NUM_THREADS` and `OMP_NUM_THREADS`, and the others come between them.
int threads_from_environment() {
  const auto count_in = [](const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr ? 0 : std::strtol(value, nullptr, 10);
  };
  if (const long own = count_in("OARLOCK_NUM_THREADS"); own > 0 && own <= max_threads) return 0;
  for (const char* name : {"MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"}) {
    if (const long threads = count_in(name); threads > 0)
      return static_cast<int>(std::min<long>({threads, cpu_info().usable_cpus, max_threads}));
  }
  return 0;
}

/// Runs `check`, and says so if it finds a variable that makes no sense.
template <class Check>
bool makes_sense(const Check& check) {
  try {
    check();
    return true;
  } catch (const Error& error) {
    std::fprintf(stderr, "oarlock: going on with the default, as %s\n", error.what());
    return false;
  }
}

[[gnu::cold, gnu::noinline]] const Context& make_context(int threads) {
  makes_sense(num_threads);
  ContextOptions options{.threads = threads > 0 ? threads : threads_from_environment(), .tolerant = true};
  const std::string backend = Context(options).options().backend;
  if (backend != "native" && !makes_sense([&] { backend_info(backend); })) options.backend = "native";
  auto made = std::make_unique<Context>(options);
  const Context* first = nullptr;
  return contexts[threads].compare_exchange_strong(first, made.get()) ? *made.release() : *first;
}

bool may_report() {
  constexpr int most_reports = 10;
  static constinit std::atomic<int> reports = 0;
  return reports.load() < most_reports && reports++ < most_reports;
}

const Context& context_with(int threads) {
  const Context* known = contexts[threads].load(std::memory_order_acquire);
  return known != nullptr ? *known : make_context(threads);
}

const void* element_at(const ConstView& view, Index position) {
  Index offset = 0;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    offset += position % view.shape()[axis] * view.strides()[axis];
    position /= view.shape()[axis];
  }
  return static_cast<const std::byte*>(view.data()) + offset * static_cast<Index>(size_of(view.dtype()));
}

}  // namespace

const Context& context() {
  const Context& chosen = context_with(chosen_threads.load(std::memory_order_relaxed));
  const int limit = host_limit();
  return limit > 0 && limit < chosen.threads() ? context_with(limit) : chosen;
}

void set_threads(int threads) {
  chosen_threads.store(std::clamp(threads, 0, max_threads), std::memory_order_relaxed);
}

void report_bad_argument(DType dtype, std::string_view routine, int position) {
  const char type = dtype == DType::f32 ? 'S' : dtype == DType::f64 ? 'D' : dtype == DType::c64 ? 'C' : 'Z';
  std::array<char, 32> name{};
  const int length = std::snprintf(name.data(), name.size(), "%c%-5.*s", type,
                                   static_cast<int>(routine.size()), routine.data());
  if (xerbla_ != nullptr) return xerbla_(name.data(), &position, static_cast<std::size_t>(length));
  std::fprintf(stderr, "oarlock: parameter %d of %s has an illegal value\n", position, name.data());
}

void report_detour(const std::exception& error) noexcept {
  if (may_report())
    std::fprintf(stderr, "oarlock: a BLAS call goes on in slow, plain loops: %s\n", error.what());
}

void report_failure(const std::exception& error, const View& output) noexcept {
  if (may_report()) {
    std::fprintf(stderr, "oarlock: a BLAS call failed%s: %s\n", output ? ", and its output is NaN" : "",
                 error.what());
  }
  // By hand, since the library may be refusing every call. All ones is a NaN in each type.
  for (Index position = 0; position < output.size(); ++position) {
    std::memset(const_cast<void*>(element_at(output, position)), 0xff, size_of(output.dtype()));
  }
}

void clear_unfounded(int flags, const ConstView& output) {
  if (output.dtype() != DType::f32 && output.dtype() != DType::f64) return;
  // The element that `iamax` picks is NaN if any is, or else infinite if any is.
  const Index position = iamax(output, context());
  if (position < 0) return;
  const void* element = element_at(output, position);
  const double worst = output.dtype() == DType::f32 ? *static_cast<const float*>(element)
                                                    : *static_cast<const double*>(element);
  std::feclearexcept(flags & (std::isnan(worst)   ? 0
                              : std::isinf(worst) ? FE_INVALID
                                                  : FE_INVALID | FE_OVERFLOW));
}

}  // namespace oarlock::dropin
