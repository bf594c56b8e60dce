#pragma once

#include "core/checks.hpp"
#include "oarlock/products.hpp"
#include "product/driver.hpp"
#include "trace/trace.hpp"

// Where validated products go: the one place that chooses among our kernels, a vendor and a device.

namespace oarlock {

/// Checks that alpha and beta suit a result of this type.
void check_scalars(const Checks& check, const ProductOptions& options, DType dtype);

struct OperandNames {
  const char* a = "a";
  const char* b = "b";
  const char* c = "c";
};

/// Checks the types, places, overlap and scalars of c = alpha·a·b + beta·c. Shapes are the caller's business.
void check_operands(const Checks& check, const ConstView& a, const ConstView& b, const ConstView& c,
                    const ProductOptions& options, const OperandNames& names = {});

inline kernels::Epilogue epilogue_of(const LinearOptions& options, const void* bias) {
  return {.alpha = options.alpha, .beta = options.beta, .bias = bias, .activation = options.activation};
}

inline kernels::Epilogue epilogue_of(const ProductOptions& options) {
  return {.alpha = options.alpha.real(),
          .beta = options.beta.real(),
          .alpha_imag = options.alpha.imag(),
          .beta_imag = options.beta.imag()};
}

/// A `Trace` that also records alpha and beta.
class ProductTrace : public Trace {
 public:
  template <class... Views>
  ProductTrace(const Checks& check, const ProductOptions& options, const Context& context,
               const Views&... operands)
      : Trace(state_of(context), check.operation(), operands...) {
    if (!*this) [[likely]]
      return;
    option("alpha", options.alpha.real());
    option("beta", options.beta.real());
  }
};

/// All the checks of one product of matrices.
void check_gemm(const Checks& check, const ConstView& a, const ConstView& b, const ConstView& c,
                const ProductOptions& options);

/// All the checks of `matmul`, and the product that it comes to.
Job checked_matmul(const Checks& check, const ConstView& a, const ConstView& b, const ConstView& c,
                   const ProductOptions& options);

inline Product product_of(const ConstView& a, const ConstView& b, const ConstView& c,
                          const ProductOptions& options) {
  return {.m = a.shape()[0],
          .n = b.shape()[1],
          .k = a.shape()[1],
          .a = Matrix::of(a),
          .b = Matrix::of(b),
          .c = Matrix::of(c),
          .epilogue = epilogue_of(options)};
}

void multiply(const Checks& check, const Product& product, const Batch& batch, Place place,
              const Context& context);
void multiply(const Checks& check, const JobList& products, Place place, const Context& context);

}  // namespace oarlock
