#pragma once

#include "product/driver.hpp"

namespace oarlock {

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

void multiply_native(const ProductList& products, const ContextState& context);

}  // namespace oarlock
