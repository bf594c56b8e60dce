#include "product/list.hpp"

#include <algorithm>

#include "core/memory.hpp"
#include "threads/interruption.hpp"
#include "threads/parallel.hpp"

namespace oarlock {
namespace {

using namespace tuning;

/// A cheap stand-in for a plan's cost.
double rough_cycles(const BatchedProduct& item) {
  const Product& p = item.product;
  const double lines = static_cast<double>(ceil_div(p.n * bytes_of(p.sums()), cache_line));
  return p.m == 0 ? 0
                  : list_entry_cycles + static_cast<double>(item.batch.count()) *
                                            static_cast<double>(p.m + list_extra_rows) * lines *
                                            static_cast<double>(p.k + 2) * fma_cycles;
}

void run_entry(const BatchedProduct& item, const ContextState& context) {
  const Product& p = item.product;
  stop_if_interrupted(static_cast<double>(item.batch.count() * p.m * p.n) * static_cast<double>(p.k));
  multiply_native(p, item.batch, context);
}

}  // namespace

void multiply_native(const ProductList& products, const ContextState& context) {
  const auto run = [&](Index index) { run_entry(products.at(index), context); };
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
  const double large =
      std::max(total / (large_entry_fraction * threads), large_entry_wakings * threads * cycles_per_thread);
  const double share = total / static_cast<double>(most_parts_each * threads);
  const auto is_large = [&](double cycles) { return cycles > large; };
  const Index most_runs = most_parts_each * threads + 2;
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
      if (!is_large(rough_cycles(item))) run_entry(item, context);
    }
  });
}

}  // namespace oarlock
