#pragma once

#include "product/job.hpp"
#include "product/plan.hpp"

// Plans validated products, and runs them on our own kernels and threads.

namespace oarlock {

inline Index members_to_join(const Product& product, const Batch& batch) {
  return batch.count() > 1 && batch.inner_stride()[0] == 0 ? members_to_join(product, batch.inner_length())
                                                           : 1;
}

void multiply_native(const Product& product, const Batch& batch, const ContextState& context);
void multiply_native(const JobList& jobs, const ContextState& context);

/// Jobs [first, end) of a list, one after another.
void multiply_each(const JobList& jobs, Index first, Index end, const ContextState& context);

/// Runs a plan that was made for this product and batch. It decides nothing.
void run_plan(const Product& product, const Batch& batch, const Plan& plan, const ContextState& context);

}  // namespace oarlock
