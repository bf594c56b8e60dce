#include <cmath>
#include <numeric>

#include "backends/cuda/vectors.hpp"
#include "backends/vendor/search.hpp"
#include "backends/vendor/vectors.hpp"
#include "core/memory.hpp"
#include "oarlock/vector.hpp"
#include "ops/vector/walk.hpp"
#include "threads/interruption.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using kernels::Reduction;

/// Blocks of this many elements, in row-major order, are reduced on their own and joined in order. So neither
/// threads nor strides change a bit.
constexpr Index block_length = 8192;

/// An operand as contiguous blocks.
class Blocks {
 public:
  explicit Blocks(const ConstView& x) : x_(x) {}

  Index count() const { return ceil_div(x_.size(), block_length); }
  Index length(Index block) const { return std::min(block_length, x_.size() - block * block_length); }
  Index buffer_bytes() const { return x_.is_contiguous() ? 0 : length(0) * bytes_of(x_.dtype()); }

  const void* read(Index block, const Scratch& buffer) const {
    const Index element = bytes_of(x_.dtype());
    const Index begin = block * block_length;
    if (x_.is_contiguous()) return advance(x_.data(), begin * element);
    const LoopNest<1> walk(x_.shape(), {&x_.strides()});
    const ConvertRun move = converter(x_.dtype(), x_.dtype());
    std::byte* to = buffer.data();
    walk.for_each_run(begin, begin + length(block), [&](const auto& offsets, Index run) {
      move(advance(x_.data(), offsets[0] * element), walk.inner_stride()[0], to, 1, run);
      to += run * element;
    });
    return buffer.data();
  }

 private:
  const ConstView& x_;
};

/// Sets `results[block]` to `kernel(x, y, length)` for each block.
template <class Kernel>
void reduce_blocks(const ContextState& context, int threads, const ConstView& x, const ConstView& y,
                   double* results, const Kernel& kernel) {
  const Blocks first(x);
  const Blocks second(y);
  parallel_ranges(context, threads, first.count(), 1, [&](Index begin, Index end) {
    const Scratch first_buffer(first.buffer_bytes());
    const Scratch second_buffer(&x == &y ? 0 : second.buffer_bytes());
    for (Index block = begin; block < end; ++block) {
      stop_if_interrupted(block_length);
      const void* a = first.read(block, first_buffer);
      results[block] = kernel(a, &x == &y ? a : second.read(block, second_buffer), first.length(block));
    }
  });
}

void check_operand(const Checks& checks, const ConstView& x) {
  checks.given("x", x);
  checks.f32_or_f64("x", x);
}

[[gnu::noinline]] double sum_any(Reduction reduction, const ConstView& x, const ConstView& y,
                                 const ContextState& context) {
  const Checks checks(reduction == Reduction::dot ? "dot" : "asum");
  const Trace trace(context, checks.operation(), x);
  if (trace && reduction == Reduction::dot) trace.operand(y);
  check_operand(checks, x);
  checks.shape("y", y, x.shape());
  checks.dtype("y", y, x.dtype());
  checks.place("y", y, x.place());
  if (!x.place().is_cpu()) return cuda::sum(checks, reduction, x, y, context);

  const Index blocks = Blocks(x).count();
  const auto sum_blocks = [&](int threads, const auto& kernel) {
    const Scratch sums(blocks * bytes_of(DType::f64));
    reduce_blocks(context, threads, x, y, sums.data<double>(), kernel);
    return std::accumulate(sums.data<double>(), sums.data<double>() + blocks, 0.0);
  };
  if (context.is_native) {
    return sum_blocks(threads_for(context, x.size(), elements_per_thread),
                      kernels::vector_kernels(context.isa, x.dtype())[reduction]);
  }
  const vendor::Library& library = vendor::blas_of(context);
  const vendor::ThreadScope scope(context.threads(), static_cast<double>(x.size()));
  const auto call_vendor = [&](const void* a, const void* b, Index count) {
    return vendor::sum(library, reduction, x.dtype(), a, b, count);
  };
  if (is_flat(x, vendor::longest_vector) && y.is_contiguous())
    return call_vendor(x.data(), y.data(), x.size());
  return sum_blocks(1, call_vendor);
}

}  // namespace

double dot(const ConstView& x, const ConstView& y, const Context& context) {
  const ContextState& state = state_of(context);
  if (state.is_direct && is_flat(x, block_length) && are_flat_twins(y, x)) [[likely]] {
    return kernels::vector_kernels(state.isa, x.dtype())[Reduction::dot](x.data(), y.data(), x.size());
  }
  return sum_any(Reduction::dot, x, y, state);
}

double asum(const ConstView& x, const Context& context) {
  const ContextState& state = state_of(context);
  if (state.is_direct && is_flat(x, block_length)) [[likely]] {
    return kernels::vector_kernels(state.isa, x.dtype())[Reduction::asum](x.data(), x.data(), x.size());
  }
  return sum_any(Reduction::asum, x, x, state);
}

std::int64_t iamax(const ConstView& x, const Context& context) {
  const ContextState& state = state_of(context);
  const kernels::VectorKernels& kernel = kernels::vector_kernels(state.isa, x.dtype());
  const kernels::ReduceRun largest_in = kernel[Reduction::largest_magnitude];
  if (state.is_direct && is_flat(x, block_length)) [[likely]] {
    return kernel.find_magnitude(x.data(), x.size(), largest_in(x.data(), x.data(), x.size()));
  }
  const Trace trace(state, "iamax", x);
  check_operand(Checks("iamax"), x);
  if (!x.place().is_cpu()) return cuda::iamax(x, state);
  vendor::require_backend(state);
  if (x.size() == 0) return -1;

  const Blocks blocks(x);
  const Scratch memory(blocks.count() * bytes_of(DType::f64));
  auto* largest = memory.data<double>();
  reduce_blocks(state, threads_for(state, x.size(), elements_per_thread), x, x, largest, largest_in);
  Index best = 0;
  for (Index block = 1; block < blocks.count() && !std::isnan(largest[best]); ++block) {
    if (!(largest[block] <= largest[best])) best = block;
  }
  const Scratch buffer(blocks.buffer_bytes());
  return best * block_length +
         kernel.find_magnitude(blocks.read(best, buffer), blocks.length(best), largest[best]);
}

}  // namespace oarlock
