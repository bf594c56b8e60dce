#pragma once

#include "core/shapes.hpp"
#include "weights/matrix.hpp"

// Runs validated products on our own kernels and threads.

namespace oarlock {

/// Repeats a product over batch axes. The offsets are those of a, b and c, in elements.
using Batch = LoopNest<3>;

/// One product with its batch.
struct BatchedProduct {
  Product product;
  Batch batch = {};
};

/// A list of independent products that are made on demand, so that none need be stored.
class ProductList {
 public:
  virtual Index size() const = 0;
  /// Several threads may call it at once.
  virtual BatchedProduct at(Index index) const = 0;

 protected:
  ~ProductList() = default;
};

/// The list whose products are `make(index)`.
template <class Make>
class ProductsFrom final : public ProductList {
 public:
  ProductsFrom(Index size, Make make) : size_(size), make_(make) {}
  Index size() const override { return size_; }
  BatchedProduct at(Index index) const override { return make_(index); }

 private:
  Index size_;
  Make make_;
};

void multiply_native(const Product& product, const ContextState& context);
void multiply_native(const Product& product, const Batch& batch, const ContextState& context);
void multiply_native(const ProductList& products, const ContextState& context);

}  // namespace oarlock
