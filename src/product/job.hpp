#pragma once

#include <optional>

#include "core/shapes.hpp"
#include "kernels/product/gating.hpp"
#include "product/product.hpp"

namespace oarlock {

/// Repeats a product over batch axes. The offsets are those of a, b and c, in elements.
using Batch = LoopNest<3>;

/// A second layer on a product's a. The two results go through a gate, as in `gated_linear`.
struct Factor {
  const Panels* packed;
  const void* bias;
  const kernels::Gate* gate;
};

struct Job {
  Product product;
  Batch batch = {};
  std::optional<Factor> factor = {};
};

/// The two layers of a job that has a factor. Their sums go to scratch.
inline Product gate_of(const Job& job) {
  Product gate = job.product.k == 0 ? job.product.without_inputs() : job.product;
  gate.c = Matrix::by_rows(nullptr, gate.sums(), 0);
  return gate;
}
inline Product factor_of(const Job& job) {
  Product layer = gate_of(job);
  const Factor& factor = *job.factor;  // NOLINT(bugprone-unchecked-optional-access)
  if (layer.packed != nullptr) layer.packed = factor.packed;
  layer.epilogue = {.bias = factor.bias};
  return layer;
}

/// Independent jobs that are made on demand, so that none need be stored.
class JobList {
 public:
  /// Several threads may call it at once.
  virtual Job at(Index index) const = 0;

  Index size;
  /// Whether neighbours are layers on one a, which is then staged once for all that want it alike.
  bool shares_rows = false;

 protected:
  explicit JobList(Index count) : size(count) {}
  ~JobList() = default;
};

/// The list whose jobs are `make(index)`.
template <class Make>
class JobsFrom final : public JobList {
 public:
  JobsFrom(Index count, Make make) : JobList(count), make_(make) {}
  Job at(Index index) const override { return make_(index); }

 private:
  Make make_;
};

}  // namespace oarlock
