// What oarlock.torch calls. Tensors come as PyTorch's own DLPack capsules and are read in place, as a call
// through NumPy would cost more than a small layer. The work runs on PyTorch's OpenMP threads.

#include <dlfcn.h>
#include <nanobind/ndarray.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "convolution.hpp"
#include "dlpack.hpp"
#include "oarlock/oarlock.hpp"

namespace oarlock::python {
namespace {

using Index = std::int64_t;

/// libgomp's entry points, which LLVM's and Intel's runtimes have too. All are null if PyTorch has no OpenMP.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*team_size)();
} open_mp{};

void find_open_mp(const nb::bytes& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  open_mp = {reinterpret_cast<decltype(OpenMp::parallel)>(dlsym(handle, "GOMP_parallel")),
             reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_thread_num")),
             reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_num_threads"))};
}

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

/// What `oarlock.use` has chosen, but on PyTorch's threads.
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

/// No view for None.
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

/// A layout is so many numbers, and then those of its kernel if it has one.
constexpr std::size_t matrix_numbers = 7;

nb::typed<nb::tuple, nb::object, Numbers> share_weight(nb::typed<nb::handle, PackedWeight> self) {
  const auto& weight = nb::cast<const PackedWeight&>(self);
  const PackedLayout& layout = weight.layout();
  nb::ndarray<std::uint8_t> bytes(const_cast<std::byte*>(weight.bytes().data()), {weight.bytes().size()},
                                  self);
  Numbers numbers{static_cast<Index>(layout.storage),
                  layout.outputs,
                  layout.inputs,
                  layout.group_size,
                  layout.has_zero_points,
                  static_cast<Index>(layout.scale_type),
                  layout.has_offsets};
  if (layout.kernel.axes() > 0) std::ranges::copy(numbers_of(layout.kernel), std::back_inserter(numbers));
  return nb::make_tuple(bytes.cast(nb::rv_policy::reference), numbers);
}

/// The caller keeps the tensor alive.
PackedWeight borrow_weight(nb::handle capsule, const Numbers& numbers) {
  std::array<Index, matrix_numbers> matrix{};
  KernelNumbers kernel{};
  if (numbers.size() != matrix.size() && numbers.size() != matrix.size() + kernel.size())
    throw nb::value_error("these are not the numbers of a packed weight's layout");
  std::copy_n(numbers.begin(), matrix.size(), matrix.begin());
  std::copy(numbers.begin() + matrix_numbers, numbers.end(), kernel.begin());
  const auto [storage, outputs, inputs, group_size, has_zero_points, scale_type, has_offsets] = matrix;
  const ConstView bytes = tensor(capsule);
  if (!bytes.is_contiguous()) throw nb::value_error("a packed weight's bytes must be contiguous");
  return PackedWeight::borrow(
      std::as_bytes(std::span(bytes.data<std::uint8_t>(), static_cast<std::size_t>(bytes.size()))),
      {static_cast<Storage>(storage), outputs, inputs, group_size, has_zero_points != 0,
       packed_layout_version, static_cast<ScaleType>(scale_type), has_offsets != 0, kernel_from(kernel)});
}

/// Of a contiguous tensor's bytes.
std::uint64_t digest(nb::handle capsule) {
  const ConstView values = tensor(capsule);
  return XXH3_64bits(values.data(), static_cast<std::size_t>(values.size()) * size_of(values.dtype()));
}

double work_of(const ConstView& x, const PackedWeight& weight) {
  return static_cast<double>(x.size()) * static_cast<double>(weight.layout().outputs);
}

void torch_linear(int threads, nb::handle x, const PackedWeight& weight, nb::handle bias,
                  std::string_view arithmetic, nb::handle y) {
  const View input = tensor(x), output = tensor(y);
  const LinearOptions options{tensor(bias), Activation::none, 1, 0, arithmetic_named(arithmetic)};
  const Context& context = context_on(threads);
  const Unlocked unlocked(work_of(input, weight));
  linear(input, weight, output, options, context);
}

void torch_transposed(int threads, nb::handle dy, const PackedWeight& weight, nb::handle dx) {
  const View input = tensor(dy), output = tensor(dx);
  const Context& context = context_on(threads);
  const Unlocked unlocked;
  linear_transposed(input, weight, output, {}, context);
}

Numbers torch_convolution_shape(const Numbers& x, const PackedWeight& weight, const Steps& steps) {
  const Dims shape = convolution_shape(Dims(x), weight, options_with(steps));
  return {shape.begin(), shape.end()};
}

void torch_convolution(int threads, nb::handle x, const PackedWeight& weight, nb::handle bias,
                       const Steps& steps, std::string_view arithmetic, nb::handle y) {
  const View input = tensor(x), output = tensor(y);
  ConvolutionOptions options = options_with(steps);
  options.bias = tensor(bias);
  options.arithmetic = arithmetic_named(arithmetic);
  const Context& context = context_on(threads);
  const Unlocked unlocked;
  (weight.layout().kernel.is_transposed ? convolution_transposed : convolution)(input, weight, output,
                                                                                options, context);
}

void torch_max_pool(int threads, nb::handle x, const Numbers& kernel, const Steps& steps, bool ceil_mode,
                    nb::handle y) {
  const View input = tensor(x), output = tensor(y);
  const PoolOptions options = pool_options_with(kernel, steps, ceil_mode);
  const Context& context = context_on(threads);
  const Unlocked unlocked;
  max_pool(input, output, options, context);
}

Numbers torch_pool_shape(const Numbers& x, const Numbers& kernel, const Steps& steps, bool ceil_mode) {
  const Dims shape = pool_shape(Dims(x), pool_options_with(kernel, steps, ceil_mode));
  return {shape.begin(), shape.end()};
}

void torch_gather(int threads, const PackedWeight& table, nb::handle ids, nb::handle out) {
  const View rows = tensor(ids), output = tensor(out);
  const Context& context = context_on(threads);
  const Unlocked unlocked(static_cast<double>(output.size()));
  rows ? gather_rows(table, rows, output, context) : unpack(table, output, context);
}

void torch_norm(int threads, bool centres, nb::handle x, nb::handle weight, nb::handle bias, double eps,
                nb::handle y) {
  const View input = tensor(x), gains = tensor(weight), shifts = tensor(bias), output = tensor(y);
  const Context& context = context_on(threads);
  const Unlocked unlocked(static_cast<double>(input.size()));
  if (centres) return layer_norm(input, gains, shifts, output, {eps}, context);
  rms_norm(input, gains, output, {eps}, context);
}

/// The keys at the start of a sequence that no query sees, by a mask [heads, queries, keys].
Index left_padding(const ConstView& mask) {
  Index padding = mask.shape(2);
  for (Index row = 0; row < mask.shape(0) * mask.shape(1) && padding > 0; ++row) {
    const bool* flags =
        mask.data<bool>() + row / mask.shape(1) * mask.stride(0) + row % mask.shape(1) * mask.stride(1);
    Index key = 0;
    while (key < padding && !flags[key * mask.stride(2)]) ++key;
    padding = key;
  }
  return padding;
}

/// Keys are summed in blocks by their position, so padding on the left is cut off to keep a sequence's bits.
void torch_attention(int threads, nb::handle q, nb::handle k, nb::handle v, nb::handle mask, bool causal,
                     std::optional<double> scale, std::string_view arithmetic, nb::handle out) {
  const View queries = tensor(q), keys = tensor(k), values = tensor(v), seen = tensor(mask);
  const View result = tensor(out).swap_axes(1, 2);
  const Context& context = context_on(threads);
  AttentionOptions options{
      .causal = causal, .scale = scale, .mask = seen, .arithmetic = arithmetic_named(arithmetic)};
  const Unlocked unlocked;
  std::vector<Index> paddings;
  if (seen && seen.dtype() == DType::boolean && seen.rank() == 4 && seen.shape(0) == queries.shape(0) &&
      keys.shape(0) == queries.shape(0) && seen.shape(3) == keys.shape(2)) {
    for (Index sequence = 0; sequence < seen.shape(0); ++sequence)
      paddings.push_back(left_padding(seen.select(0, sequence)));
  }
  if (std::ranges::all_of(paddings, [](Index padding) { return padding == 0; }))
    return attention(queries, keys, values, result, options, context);
  for (Index sequence = 0; sequence < seen.shape(0); ++sequence) {
    const auto unpadded = [&](const View& view, int axis) {
      return view.select(0, sequence)
          .slice(axis, paddings[static_cast<std::size_t>(sequence)], keys.shape(2));
    };
    options.mask = unpadded(seen, 2);
    attention(queries.select(0, sequence), unpadded(keys, 1), unpadded(values, 1), result.select(0, sequence),
              options, context);
  }
}

}  // namespace

void bind_torch(nb::module_& module) {
  define(module, "torch_find_open_mp", &find_open_mp, "library");
  define(module, "torch_share_weight", &share_weight, "weight");
  define(module, "torch_borrow_weight", &borrow_weight, "packed", "layout");
  define(module, "torch_digest", &digest, "tensor");
  define(module, "torch_linear", &torch_linear, "threads", "x", "weight", "bias", "arithmetic", "y");
  define(module, "torch_transposed", &torch_transposed, "threads", "dy", "weight", "dx");
  define(module, "torch_convolution_shape", &torch_convolution_shape, "x", "weight", "steps");
  define(module, "torch_convolution", &torch_convolution, "threads", "x", "weight", "bias", "steps",
         "arithmetic", "y");
  define(module, "torch_pool_shape", &torch_pool_shape, "x", "kernel", "steps", "ceil_mode");
  define(module, "torch_max_pool", &torch_max_pool, "threads", "x", "kernel", "steps", "ceil_mode", "y");
  define(module, "torch_gather", &torch_gather, "threads", "table", "ids", "out");
  define(module, "torch_norm", &torch_norm, "threads", "centres", "x", "weight", "bias", "eps", "y");
  define(module, "torch_attention", &torch_attention, "threads", "q", "k", "v", "mask", "causal", "scale",
         "arithmetic", "out");
}

}  // namespace oarlock::python
