// What the modules of a converted model call.

#include <malloc.h>
#include <nanobind/ndarray.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "actions.hpp"
#include "bridge.hpp"

namespace oarlock::python {
namespace {

nb::typed<nb::tuple, nb::object, Numbers> share_weight(nb::typed<nb::handle, PackedWeight> self) {
  const auto& weight = nb::cast<const PackedWeight&>(self);
  nb::ndarray<std::uint8_t> bytes(const_cast<std::byte*>(weight.bytes().data()), {weight.bytes().size()},
                                  self);
  return nb::make_tuple(bytes.cast(nb::rv_policy::reference), numbers_of(weight.layout()));
}

PackedWeight borrow_weight(nb::handle packed, const Numbers& layout) {
  return borrowed(tensor(packed), layout_from(layout));
}

/// Memory for a stack, a weight to a row. Unlike PyTorch's, it is on huge pages.
nb::object new_stack(Index weights, Index bytes) {
  auto* memory = new Tensor(DType::u8, {weights, bytes});
  const nb::capsule owner(memory, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return nb::ndarray<std::uint8_t>(
             memory->data(), {static_cast<std::size_t>(weights), static_cast<std::size_t>(bytes)}, owner)
      .cast(nb::rv_policy::reference);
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

/// One step on its own.
void torch_act(int threads, std::string_view kind, const DictByName& settings, const AnyList& capsules) {
  std::vector<View> operands;
  for (const nb::handle capsule : capsules) operands.push_back(tensor(capsule));
  const Action action = action_for(kind, settings);
  const Context& context = context_on(threads);
  const Unlocked unlocked;
  action(operands, context);
}

/// glibc keeps freed blocks of up to 32 MB, which most weights are.
void return_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace

void bind_torch(nb::module_& module) {
  define(module, "torch_find_open_mp", &find_open_mp, "library");
  define(module, "torch_share_weight", &share_weight, "weight");
  define(module, "torch_borrow_weight", &borrow_weight, "packed", "layout");
  define(module, "torch_new_stack", &new_stack, "weights", "bytes");
  define(module, "torch_digest", &digest, "tensor");
  define(module, "torch_linear", &torch_linear, "threads", "x", "weight", "bias", "arithmetic", "y");
  define(module, "torch_transposed", &torch_transposed, "threads", "dy", "weight", "dx");
  define(module, "torch_convolution_shape", &torch_convolution_shape, "x", "weight", "steps");
  define(module, "torch_convolution", &torch_convolution, "threads", "x", "weight", "bias", "steps",
         "arithmetic", "y");
  define(module, "torch_pool_shape", &torch_pool_shape, "x", "kernel", "steps", "ceil_mode");
  define(module, "torch_gather", &torch_gather, "threads", "table", "ids", "out");
  define(module, "torch_norm", &torch_norm, "threads", "centres", "x", "weight", "bias", "eps", "y");
  define(module, "torch_act", &torch_act, "threads", "kind", "settings", "operands");
  define(module, "torch_return_freed_memory", &return_freed_memory);
  bind_recurrence(module);
  bind_stretch(module);
}

}  // namespace oarlock::python
