#include "product/list.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/memory.hpp"
#include "gemm/blocked.hpp"
#include "gemm/integer.hpp"
#include "gemm/plan.hpp"
#include "threads/parallel.hpp"

namespace oarlock {
namespace {

constexpr double cycles_per_thread = 4000;

/// Flips with each call on a packed weight or by dot products. When one weight is used again and again, as in
/// a recurrent layer, each walk then begins where the last one ended, on what is still in the cache.
constinit thread_local bool walks_backwards = false;

/// Cutting a thread's work into parts lets a fast core take some over from a slow one.
Index parts_for_each(double cycles) { return static_cast<Index>(std::clamp(cycles / 40000, 1.0, 8.0)); }

bool is_empty(const Product& product) { return product.m == 0 || product.n == 0; }

/// Repeats a block whose b must first be transposed.
void multiply_through_panels(const kernels::ProductKernels& kernels, kernels::Block& block, const Matrix& b,
                             const kernels::Repeats& repeats) {
  block.b_line_stride = cache_line;
  block.b_panel_stride = block.depth * cache_line;
  const Scratch panels(round_up(block.columns * bytes_of(b.dtype), cache_line) * block.depth);
  kernels::PanelCopy copy{block.depth,   block.columns, block.b,
                          b.dtype,       b.row_bytes(), b.column_bytes(),
                          panels.data(), cache_line,    block.b_panel_stride};
  block.b = panels.data();
  for (Index left = repeats.count; left > 0; --left) {
    kernels.copy_to_panels(copy);
    kernels.multiply(block);
    block.a = advance(block.a, repeats.a_stride);
    copy.from = advance(copy.from, repeats.b_stride);
    block.c = advance(block.c, repeats.c_stride);
  }
}

/// A product with its plan: ready to run on any part of its output, for any member of a batch.
class PlannedProduct {
 public:
  PlannedProduct(const Product& product, const ContextState& context)
      : context_(context), original_(product), plan_(plan_product(product, context)) {
    if (product.packed != nullptr || plan_.path == Path::dots) reversed_ = walks_backwards = !walks_backwards;
  }

  double cycles() const { return plan_.cycles; }
  Grid grid(Index tasks) const { return {original_, plan_, context_, tasks}; }
  Part whole() const {
    return plan_.transposes ? Part{0, original_.n, 0, original_.m} : Part{0, original_.m, 0, original_.n};
  }

  void run(const Part& part) const {
    if (plan_.transposes) return run(original_.transposed(), part, {1, 0, 0, 0});
    run(original_, part, {1, 0, 0, 0});
  }

  /// Each thread gets a run of neighbouring parts, as many as add little to the cost.
  void share_among(int threads) const {
    Grid chosen = grid(threads);
    Index each = 1;
    for (Index count = std::min(parts_for_each(cycles() / threads), most_parts()); count > each; --count) {
      const Grid finer = grid(count * threads);
      if (finer.parts() != count * threads || finer.cost() > 1.08 * chosen.cost()) continue;
      chosen = finer;
      each = count;
    }
    parallel_for(context_, threads, chosen.parts(), [&](Index item) {
      const Index turn = item / threads;
      run(chosen.part(item % threads * each + (reversed_ ? each - 1 - turn : turn)));
    });
  }

  /// Members [begin, end) of a batch.
  void run(const Part& part, const Batch& batch, Index begin, Index end) const {
    const auto [a_step, b_step, c_step] = batch.inner_stride();
    kernels::Repeats repeats{0, a_step * bytes_of(original_.a.dtype), b_step * bytes_of(original_.b.dtype),
                             c_step * bytes_of(original_.c.dtype)};
    if (plan_.transposes) std::swap(repeats.a_stride, repeats.b_stride);
    batch.for_each_run(begin, end, [&](const Batch::Offsets& offsets, Index count) {
      Product first = original_;
      first.a = first.a.moved(offsets[0]);
      first.b = first.b.moved(offsets[1]);
      first.c = first.c.moved(offsets[2]);
      repeats.count = count;
      run(plan_.transposes ? first.transposed() : first, part, repeats);
    });
  }

 private:
  /// Each part copies a plain operand again, and shortens the runs in which a streamed b is read.
  Index most_parts() const {
    return original_.packed != nullptr ? 8 : plan_.depth_block <= shallow_depth_block ? 1 : 2;
  }

  void run(const Product& first, const Part& part, const kernels::Repeats& repeats) const {
    if (plan_.path == Path::tiny || plan_.path == Path::direct || plan_.path == Path::one_row)
      return run_in_place(first, part, repeats);
    if (repeats.count == 1) return run_in_blocks(first, part);
    Product product = first;
    for (Index left = repeats.count; left > 0; --left) {
      run_in_blocks(product, part);
      product.a.data = advance(product.a.data, repeats.a_stride);
      product.b.data = advance(product.b.data, repeats.b_stride);
      product.c.data = advance(product.c.data, repeats.c_stride);
    }
  }

  void run_in_blocks(const Product& product, const Part& part) const {
    if (plan_.path == Path::integers) return multiply_integers(product, part, reversed_, context_);
    multiply_blocked(product, plan_, part, reversed_, context_);
  }

  void run_in_place(const Product& product, const Part& part, const kernels::Repeats& repeats) const {
    const kernels::ProductKernels& kernels = kernels::product_kernels(context_.isa, product.c.dtype);
    const Panels* packed = product.packed;
    // One by one, since g++ clears an aggregate with an instruction that takes long to start.
    kernels::Block block;
    block.rows = part.rows;
    block.columns = part.columns;
    block.depth = product.k;
    block.a = product.a.from(part.row, 0).data;
    block.a_row_stride = product.a.row_bytes();
    block.a_step_stride = product.a.column_bytes();
    block.b = packed != nullptr ? packed->line(part.column, 0) : product.b.from(0, part.column).data;
    block.b_line_stride = packed != nullptr ? cache_line : product.b.row_bytes();
    block.b_panel_stride = packed != nullptr ? packed->stride : cache_line;
    block.c = product.c.from(part.row, part.column).data;
    block.c_row_stride = product.c.row_bytes();
    block.epilogue = product.epilogue;
    block.reversed = reversed_;
    if (block.epilogue.bias != nullptr)
      block.epilogue.bias = advance(block.epilogue.bias, part.column * bytes_of(product.c.dtype));
    if (plan_.path == Path::tiny) return kernels.multiply_tiny(block, repeats);
    if (plan_.stages_b) return multiply_through_panels(kernels, block, product.b, repeats);
    const kernels::BlockKernel multiply =
        plan_.path == Path::one_row ? kernels.multiply_one_row : kernels.multiply;
    for (Index left = repeats.count; left > 0; --left) {
      multiply(block);
      block.a = advance(block.a, repeats.a_stride);
      block.b = advance(block.b, repeats.b_stride);
      block.c = advance(block.c, repeats.c_stride);
    }
  }

  const ContextState& context_;
  const Product& original_;
  Plan plan_;
  bool reversed_ = false;
};

/// With k or alpha 0 only the epilogue is left. Multiplying one column of zeros by one row gives it, and
/// reads neither input.
Product without_inputs(Product product) {
  alignas(cache_line) static constexpr std::array<std::byte, cache_line> zeros{};
  product.k = 1;
  product.a = product.b = {
      const_cast<std::byte*>(zeros.data()),
      is_byte(product.a.dtype) && product.c.dtype == DType::i32 ? DType::i8 : product.sums(), 0, 0};
  product.epilogue.alpha = 1;
  product.packed = nullptr;
  product.arithmetic = Arithmetic::full;
  return product;
}

bool ignores_inputs(const Product& product) { return product.k == 0 || product.epilogue.alpha == 0; }

Batch outputs_only(const Batch& batch) {
  Batch result;
  for (int axis = 0; axis < batch.rank(); ++axis)
    result.add_inner_axis(batch.length(axis), {0, 0, batch.stride(axis)[2]});
  return result;
}

/// A cheap stand-in for a plan's cost.
double rough_cycles(const BatchedProduct& item) {
  const Product& p = item.product;
  const double lines = static_cast<double>(ceil_div(p.n * bytes_of(p.sums()), cache_line));
  return p.m == 0 ? 0
                  : 300 + static_cast<double>(item.batch.count()) * static_cast<double>(p.m + 4) * lines *
                              static_cast<double>(p.k + 2) / 2;
}

}  // namespace

void multiply_native(const Product& product, const ContextState& context) {
  if (is_empty(product)) return;
  if (ignores_inputs(product)) return multiply_native(without_inputs(product), context);
  const PlannedProduct planned(product, context);
  const int threads = threads_for(context, planned.cycles(), cycles_per_thread);
  if (threads == 1) return planned.run(planned.whole());
  planned.share_among(threads);
}

void multiply_native(const Product& product, const Batch& batch, const ContextState& context) {
  const Index count = batch.count();
  if (count == 1) return multiply_native(product, context);
  if (count == 0 || is_empty(product)) return;
  if (ignores_inputs(product)) return multiply_native(without_inputs(product), outputs_only(batch), context);

  const PlannedProduct planned(product, context);
  const double cycles = planned.cycles() * static_cast<double>(count);
  const int threads = threads_for(context, cycles, cycles_per_thread);
  if (count % threads == 0 || count >= 8 * threads || planned.cycles() < 2 * cycles_per_thread) {
    const Index parts = std::min(count, threads * (threads > 1 ? parts_for_each(cycles / threads) : 1));
    parallel_for(context, threads, parts, [&](Index part) {
      planned.run(planned.whole(), batch, even_split(count, parts, part), even_split(count, parts, part + 1));
    });
    return;
  }
  // Too few products to share evenly, so each is split.
  const Grid grid = planned.grid(threads / std::gcd<Index>(threads, count));
  parallel_for(context, threads, count * grid.parts(), [&](Index item) {
    const Index member = item / grid.parts();
    planned.run(grid.part(item % grid.parts()), batch, member, member + 1);
  });
}

void multiply_native(const ProductList& products, const ContextState& context) {
  const auto run = [&](Index index) {
    const BatchedProduct item = products.at(index);
    multiply_native(item.product, item.batch, context);
  };
  const Index count = products.size();
  double total = 0;
  if (context.threads() > 1) {
    for (Index index = 0; index < count; ++index) total += rough_cycles(products.at(index));
  }
  const int threads = threads_for(context, total, cycles_per_thread);
  if (threads == 1) {
    for (Index index = 0; index < count; ++index) run(index);
    return;
  }

  // A product that would hold up one thread runs on all. The others are dealt out in runs of about equal
  // work.
  const double large = std::max(total / (4 * threads), 20 * threads * cycles_per_thread);
  const double share = total / (8 * threads);
  const auto is_large = [&](double cycles) { return cycles > large; };
  const Index most_runs = 8 * threads + 2;
  const Scratch scratch((most_runs + 1) * Index{sizeof(Index)});
  auto* starts = scratch.data<Index>();
  Index runs = 0;
  double in_run = share;
  for (Index index = 0; index < count; ++index) {
    const double cycles = rough_cycles(products.at(index));
    if (is_large(cycles)) {
      run(index);
      continue;
    }
    if (in_run >= share && runs < most_runs) {
      starts[runs++] = index;
      in_run = 0;
    }
    in_run += cycles;
  }
  starts[runs] = count;
  parallel_for(context, threads, runs, [&](Index r) {
    for (Index index = starts[r]; index < starts[r + 1]; ++index) {
      const BatchedProduct item = products.at(index);
      if (!is_large(rough_cycles(item))) multiply_native(item.product, item.batch, context);
    }
  });
}

}  // namespace oarlock
