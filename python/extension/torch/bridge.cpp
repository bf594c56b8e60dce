#include "bridge.hpp"

#include <dlfcn.h>

#include "../dlpack.hpp"

namespace oarlock::python {
namespace {

/// libgomp's entry points, which LLVM's and Intel's runtimes have too. All are null if PyTorch has no OpenMP.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*team_size)();
} open_mp{};

class TorchThreads final : public Executor {
 public:
  explicit TorchThreads(int threads) : threads_(threads) {}

  int concurrency() const override { return threads_; }

  /// The team is always whole, as libgomp ends the threads that a smaller one leaves out.
  void run(int count, Task task, void* argument) override {
    auto share = [&] {
      for (int index = open_mp.thread_number(); index < count; index += open_mp.team_size())
        task(argument, index);
    };
    open_mp.parallel([](void* erased) { (*static_cast<decltype(share)*>(erased))(); }, &share, threads_, 0);
  }

 private:
  int threads_;
};

constexpr std::size_t matrix_numbers = 7;

}  // namespace

void find_open_mp(const nb::bytes& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  open_mp = {reinterpret_cast<decltype(OpenMp::parallel)>(dlsym(handle, "GOMP_parallel")),
             reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_thread_num")),
             reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_num_threads"))};
}

const Context& context_on(int threads) {
  thread_local Context source;
  thread_local std::optional<Context> derived;
  if (!derived || derived->options().threads != threads ||
      &source.options() != &current_context().options()) {
    source = current_context();
    ContextOptions options = source.options();
    options.threads = threads;
    if (open_mp.parallel != nullptr) options.executor = std::make_shared<TorchThreads>(threads);
    derived.emplace(options);
  }
  return *derived;
}

View tensor(nb::handle capsule) {
  if (capsule.is_none()) return {};
  const auto* given =
      static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (given == nullptr) throw nb::python_error();
  if (given->device.device_type != nb::device::cpu::value)
    throw Error(ErrorCode::place_mismatch,
                "a converted model runs on the CPU, but a tensor is on another device");
  void* data = static_cast<std::byte*>(given->data) + given->byte_offset;
  const auto rank = static_cast<std::size_t>(given->ndim);
  const Dims shape(std::span(given->shape, rank));
  if (given->strides == nullptr) return {data, dtype_for(given->dtype), shape};
  return {data, dtype_for(given->dtype), shape, Dims(std::span(given->strides, rank))};
}

Numbers numbers_of(const PackedLayout& layout) {
  Numbers numbers{static_cast<Index>(layout.storage),
                  layout.outputs,
                  layout.inputs,
                  layout.group_size,
                  layout.has_zero_points,
                  static_cast<Index>(layout.scale_type),
                  layout.has_offsets};
  if (layout.kernel.axes() > 0) std::ranges::copy(numbers_of(layout.kernel), std::back_inserter(numbers));
  return numbers;
}

PackedLayout layout_from(const Numbers& numbers) {
  std::array<Index, matrix_numbers> matrix{};
  KernelNumbers kernel{};
  if (numbers.size() != matrix.size() && numbers.size() != matrix.size() + kernel.size())
    throw nb::value_error("these are not the numbers of a packed weight's layout");
  std::copy_n(numbers.begin(), matrix.size(), matrix.begin());
  std::copy(numbers.begin() + matrix_numbers, numbers.end(), kernel.begin());
  const auto [storage, outputs, inputs, group_size, has_zero_points, scale_type, has_offsets] = matrix;
  return {static_cast<Storage>(storage),
          outputs,
          inputs,
          group_size,
          has_zero_points != 0,
          packed_layout_version,
          static_cast<ScaleType>(scale_type),
          has_offsets != 0,
          kernel_from(kernel)};
}

PackedWeight borrowed(const ConstView& bytes, const PackedLayout& layout) {
  if (!bytes.is_contiguous())
    throw Error(ErrorCode::invalid_argument, "a packed weight's bytes must be contiguous");
  return PackedWeight::borrow(
      std::as_bytes(std::span(bytes.data<std::uint8_t>(), static_cast<std::size_t>(bytes.size()))), layout);
}

}  // namespace oarlock::python
