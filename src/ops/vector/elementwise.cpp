#include <array>

#include "backends/cuda/vectors.hpp"
#include "backends/vendor/search.hpp"
#include "backends/vendor/vectors.hpp"
#include "oarlock/vector.hpp"
#include "ops/vector/walk.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using kernels::Map;
using Operand = ElementWalk::Operand;

constexpr std::array<const char*, kernels::map_count> map_names{
    "add",        "sub", "mul", "div", "axpy",     "scale", "square",
    "reciprocal", "pow", "exp", "erf", "activate", "log",   "sqrt"};

constexpr Index least_for_a_thread(Map map) {
  return map >= Map::pow ? elements_per_thread / 4 : elements_per_thread;
}

/// Whether a kernel can take the operands as they are, with nothing left to check.
[[gnu::always_inline]] inline bool is_plain_call(Map map, const ConstView& a, const ConstView& b,
                                                 const View& y, Index most) {
  const auto suits = [&](const ConstView& x) {
    return are_flat_twins(x, y) && (!byte_range(x).meets(byte_range(y)) || x.data() == y.data());
  };
  return is_flat(y, most) && suits(a) && (map >= Map::axpy || suits(b));
}

ElementWalk checked_walk(const Checks& checks, Map map, const ConstView& a, const ConstView& b,
                         const View& y) {
  checks.given("y", y);
  checks.f32_or_f64("y", y);
  checks.writable("y", y);
  const char* a_name = map < Map::axpy ? "a" : "x";
  const Dims a_strides = checked_input_strides(checks, a_name, a, y);
  if (map != Map::scale || !is_byte(a.dtype())) checks.dtype(a_name, a, y.dtype());
  if (map >= Map::axpy) return {y, a_strides, y.strides()};
  const Dims b_strides = checked_input_strides(checks, "b", b, y);
  checks.dtype("b", b, y.dtype());
  return {y, a_strides, b_strides};
}

/// Calls `kernel(a, b, y, count)` on contiguous runs of y's type, which go through buffers where need be.
template <class Kernel>
void map_runs(const ContextState& context, int threads, const ElementWalk& walk, Map map, const ConstView& a,
              const ConstView& b, const View& y, const Kernel& kernel) {
  constexpr Index chunk = 512;
  const Index element = bytes_of(y.dtype());
  const Conversion widen(context.isa, a.dtype(), y.dtype());
  const ConvertRun move = converter(y.dtype(), y.dtype());
  const Index a_stride = walk.stride(Operand::first);
  const Index b_stride = walk.stride(Operand::second);
  const Index y_stride = walk.stride(Operand::output);
  const bool stages_a = a_stride != 1 || a.dtype() != y.dtype();
  const bool stages_b = b_stride != 1 && kernels::reads_two(map);
  const bool stages_y = y_stride != 1;
  const Index step = stages_a || stages_b || stages_y ? chunk : vendor::longest_vector;

  walk.run(context, threads, [&](const auto& offsets, Index length) {
    alignas(cache_line) std::array<std::array<double, chunk>, 3> buffers;
    for (Index done = 0; done < length; done += step) {
      const Index count = std::min(step, length - done);
      const void* first =
          advance(a.data(), (offsets[Operand::first] + done * a_stride) * bytes_of(a.dtype()));
      const void* second = advance(b.data(), (offsets[Operand::second] + done * b_stride) * element);
      void* result = advance(y.data(), (offsets[Operand::output] + done * y_stride) * element);
      // A repeated value is spread once. axpy's second input is its output, so they share a buffer.
      void* result_buffer = buffers[map == Map::axpy ? 1 : 2].data();
      if (stages_a && (done == 0 || a_stride != 0)) widen(first, a_stride, buffers[0].data(), 1, count);
      if (stages_b && (done == 0 || b_stride != 0)) move(second, b_stride, buffers[1].data(), 1, count);
      kernel(stages_a ? buffers[0].data() : first, stages_b ? buffers[1].data() : second,
             stages_y ? result_buffer : result, count);
      if (stages_y) move(result_buffer, 1, result, y_stride, count);
    }
  });
}

[[gnu::noinline]] void map_any(Map map, const ConstView& a, const ConstView& b, const View& y,
                               double parameter, const ContextState& context) {
  const Checks checks(map_names[static_cast<std::size_t>(map)]);
  const Trace trace(context, checks.operation(), a);
  if (trace) {
    if (map < Map::axpy) trace.operand(b);
    trace.operand(y);
    if (parameter != 0) trace.option("parameter", parameter);
  }
  const vendor::Library* library = context.is_native ? nullptr : vendor::library_for(context, map, parameter);
  const auto call_vendor = [&](const void* first, const void* second, void* result, Index count) {
    vendor::map(*library, map, y.dtype(), first, second, result, count, parameter);
  };
  if (library != nullptr && is_plain_call(map, a, b, y, vendor::longest_vector)) {
    const vendor::ThreadScope scope(context.threads(),
                                    static_cast<double>(map <= Map::scale ? y.size() : 16 * y.size()));
    return call_vendor(a.data(), b.data(), y.data(), y.size());
  }

  const ElementWalk walk = checked_walk(checks, map, a, b, y);
  if (map >= Map::log) checks.on_cpu(y.place());
  if (y.size() == 0 || (map == Map::axpy && parameter == 0)) return;
  if (!y.place().is_cpu()) return cuda::map(checks, map, walk.nest(), a, b, y, parameter, context);
  if (library != nullptr) {
    const vendor::ThreadScope scope(context.threads());
    return map_runs(context, 1, walk, map, a, b, y, call_vendor);
  }
  const kernels::MapRun kernel = kernels::vector_kernels(context.isa, y.dtype())[map];
  map_runs(context, threads_for(context, y.size(), least_for_a_thread(map)), walk, map, a, b, y,
           [&](const void* first, const void* second, void* result, Index count) {
             kernel(first, second, result, count, parameter);
           });
}

/// Operations of one input pass y as b. Short plain calls go straight to their kernel.
template <Map Operation>
[[gnu::always_inline]] inline void map(const ConstView& a, const ConstView& b, const View& y,
                                       double parameter, const Context& context) {
  const ContextState& state = state_of(context);
  if (state.is_direct && is_plain_call(Operation, a, b, y, 2 * least_for_a_thread(Operation) - 1))
      [[likely]] {
    return kernels::vector_kernels(state.isa, y.dtype())[Operation](a.data(), b.data(), y.data(), y.size(),
                                                                    parameter);
  }
  map_any(Operation, a, b, y, parameter, state);
}

}  // namespace

void axpy(double alpha, const ConstView& x, const View& y, const Context& context) {
  if (alpha == 0) return map_any(Map::axpy, x, y, y, alpha, state_of(context));
  map<Map::axpy>(x, y, y, alpha, context);
}

void scale(double alpha, const ConstView& x, const View& y, const Context& context) {
  map<Map::scale>(x, y, y, alpha, context);
}

void add(const ConstView& a, const ConstView& b, const View& y, const Context& context) {
  map<Map::add>(a, b, y, 0, context);
}

void sub(const ConstView& a, const ConstView& b, const View& y, const Context& context) {
  map<Map::sub>(a, b, y, 0, context);
}

void mul(const ConstView& a, const ConstView& b, const View& y, const Context& context) {
  map<Map::mul>(a, b, y, 0, context);
}

void div(const ConstView& a, const ConstView& b, const View& y, const Context& context) {
  map<Map::div>(a, b, y, 0, context);
}

void square(const ConstView& x, const View& y, const Context& context) {
  map<Map::square>(x, y, y, 0, context);
}

void reciprocal(const ConstView& x, const View& y, const Context& context) {
  map<Map::reciprocal>(x, y, y, 0, context);
}

void pow(const ConstView& x, double exponent, const View& y, const Context& context) {
  map<Map::pow>(x, y, y, exponent, context);
}

void exp(const ConstView& x, const View& y, const Context& context) { map<Map::exp>(x, y, y, 0, context); }

void erf(const ConstView& x, const View& y, const Context& context) { map<Map::erf>(x, y, y, 0, context); }

void log(const ConstView& x, const View& y, const Context& context) { map<Map::log>(x, y, y, 0, context); }

void sqrt(const ConstView& x, const View& y, const Context& context) { map<Map::sqrt>(x, y, y, 0, context); }

void activate(Activation activation, const ConstView& x, const View& y, const Context& context) {
  const int number = static_cast<int>(activation);
  if (activation > last_activation)
    fail(ErrorCode::invalid_argument, "activate: {} is no activation", number);
  map<Map::activate>(x, y, y, number, context);
}

}  // namespace oarlock
