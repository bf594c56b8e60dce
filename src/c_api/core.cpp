#include <array>
#include <utility>

#include "c_api/arguments.hpp"
#include "core/cpu.hpp"
#include "oarlock/activation.hpp"
#include "oarlock/executor.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

static_assert(OARLOCK_DEVICE == static_cast<int>(ErrorCode::device) &&
              OARLOCK_BOOL - OARLOCK_F32 == static_cast<int>(DType::boolean) &&
              OARLOCK_MAX_RANK == max_rank &&
              OARLOCK_ACTIVATION_HARDSWISH == static_cast<int>(last_activation));

// A fixed buffer, so that reporting a failure cannot itself fail.
thread_local std::array<char, 4096> last_error{};

class HostExecutor final : public Executor {
 public:
  explicit HostExecutor(const oarlock_executor& host) : host_(host) {}

  int concurrency() const override { return host_.concurrency(host_.state); }
  void run(int count, Task task, void* argument) override { host_.run(host_.state, count, task, argument); }

 private:
  oarlock_executor host_;
};

}  // namespace

oarlock_status c_api::failed(oarlock_status status, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

const char* oarlock_last_error() { return last_error.data(); }

const char* oarlock_version() { return OARLOCK_VERSION; }

oarlock_view oarlock_array(const void* data, int32_t dtype, int32_t rank, const int64_t* shape) {
  oarlock_view view{data, dtype, shape == nullptr && rank > 0 ? -1 : rank, OARLOCK_CPU, 0, {}, {}};
  if (view.rank < 0 || rank > max_rank) return view;
  std::uint64_t stride = 1;  // Unsigned, as overflow is yet to be ruled out.
  for (int axis = rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  return view;
}

oarlock_view oarlock_vector(const void* data, int32_t dtype, int64_t length) {
  return oarlock_array(data, dtype, 1, &length);
}

oarlock_view oarlock_matrix(const void* data, int32_t dtype, int64_t rows, int64_t columns) {
  return oarlock_array(data, dtype, 2, std::array{rows, columns}.data());
}

oarlock_view oarlock_transposed(const oarlock_view* view) {
  if (view == nullptr) return oarlock_array(nullptr, OARLOCK_F32, -1, nullptr);
  oarlock_view result = *view;
  if (const int rank = view->rank; rank >= 2 && rank <= max_rank) {
    std::swap(result.shape[rank - 2], result.shape[rank - 1]);
    std::swap(result.strides[rank - 2], result.strides[rank - 1]);
  }
  return result;
}

oarlock_status oarlock_context_create(const oarlock_context_options* options, oarlock_context** context) {
  return guarded("context", [&](const Arguments& take) {
    oarlock_context*& result = take.result("the result", context);
    const oarlock_context_options read = take.options(options, OARLOCK_CONTEXT_OPTIONS_INIT);
    ContextOptions chosen{.backend = read.backend == nullptr ? "" : read.backend, .threads = read.threads};
    if (read.device != -1) chosen.device = read.device;
    chosen.stream = read.stream;
    chosen.allow_tf32 = read.allow_tf32 != 0;
    if (read.lapack != nullptr) chosen.lapack = read.lapack;
    if (read.isa != nullptr) chosen.isa = isa_named("context: isa", read.isa);
    if (read.executor != nullptr) {
      const oarlock_executor host = take.options(read.executor, {});
      take.given("the executor's concurrency", host.concurrency);
      take.given("the executor's run", host.run);
      chosen.executor = std::make_shared<HostExecutor>(host);
    }
    result = new oarlock_context{Context(chosen)};
  });
}

void oarlock_context_free(oarlock_context* context) { delete context; }
