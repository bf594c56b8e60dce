#pragma once

#include <memory>
#include <span>

#include "oarlock/context.hpp"
#include "oarlock/dtype.hpp"
#include "oarlock/export.hpp"
#include "oarlock/view.hpp"

// Every product computes c = alpha·a·b + beta·c. Transposes and leading dimensions are strides.
//
//   a, b                       c
//   f32, f64, c64 or c128      the same type
//   each f32, bf16 or f16      f32, bf16 or f16; sums are f32, rounded once
//   a u8 or i8, b i8           i32, exact or else an error; alpha is 1 and beta is 0 or 1

namespace oarlock {

struct ProductOptions {
  Scalar alpha = 1;  ///< At 0 the inputs are never read.
  Scalar beta = 0;   ///< At 0 the output is never read.
};

/// a [m, k], b [k, n], c [m, n].
OARLOCK_API void gemm(const ConstView& a, const ConstView& b, const View& c,
                      const ProductOptions& options = {}, const Context& context = {});

/// a [m, k], x [k], y [m].
OARLOCK_API void gemv(const ConstView& a, const ConstView& x, const View& y,
                      const ProductOptions& options = {}, const Context& context = {});

/// NumPy's rules: leading axes are a batch and broadcast, and a 1-D operand is a row on the left or a column
/// on the right.
OARLOCK_API void matmul(const ConstView& a, const ConstView& b, const View& c,
                        const ProductOptions& options = {}, const Context& context = {});

/// The shape of `matmul`'s result. Throws if the operands do not fit together.
OARLOCK_API Dims matmul_shape(const Dims& a, const Dims& b);

/// A `matmul` on the CPU that is checked and planned once, and then run on new memory. It is cheap to copy,
/// and any number of threads may run it at once.
class OARLOCK_API PreparedProduct {
 public:
  /// Takes the shapes, strides and types of the views, and does not touch their elements.
  PreparedProduct(const ConstView& a, const ConstView& b, const View& c, const ProductOptions& options = {},
                  const Context& context = {});

  /// Gives the bits of `matmul`. Each pointer is the first element of an operand laid out as the one that was
  /// prepared. Only the range of integer sums is checked: c must not overlap a or b.
  void run(const void* a, const void* b, void* c) const { run_(state_.get(), a, b, c); }

 private:
  std::shared_ptr<const void> state_;
  void (*run_)(const void* state, const void* a, const void* b, void* c);
};

/// The arguments of one `gemm`.
struct GemmArguments {
  ConstView a;
  ConstView b;
  View c;
  ProductOptions options = {};
};

/// Independent products, each with its own shape and strides, shared among threads by their work. No output
/// may share elements with another, or with any input.
OARLOCK_API void grouped_gemm(std::span<const GemmArguments> products, const Context& context = {});

}  // namespace oarlock
