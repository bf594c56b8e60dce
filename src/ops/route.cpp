#include "ops/route.hpp"

#include "backends/cuda/products.hpp"
#include "backends/vendor/products.hpp"
#include "product/integer_range.hpp"

namespace oarlock {
namespace {

bool sums_in_f32(DType dtype) { return dtype == DType::f32 || is_half(dtype); }

bool types_fit(DType a, DType b, DType c) {
  if (a == b && b == c && (is_f32_or_f64(c) || is_complex(c))) return true;
  if (c == DType::i32) return is_byte(a) && b == DType::i8;
  return sums_in_f32(a) && sums_in_f32(b) && sums_in_f32(c);
}

}  // namespace

void check_scalars(const Checks& check, const ProductOptions& options, DType dtype) {
  if (!is_complex(dtype) && (options.alpha.imag() != 0 || options.beta.imag() != 0)) {
    fail(ErrorCode::invalid_argument, "{}: alpha or beta is complex but the result is {}", check.operation(),
         dtype);
  }
  const double beta = options.beta.real();
  if (dtype == DType::i32 && (options.alpha.real() != 1 || (beta != 0 && beta != 1))) {
    fail(ErrorCode::invalid_argument,
         "{}: alpha and beta are {} and {}, but an integer product takes 1, and 0 or 1", check.operation(),
         options.alpha.real(), beta);
  }
}

void check_operands(const Checks& check, const ConstView& a, const ConstView& b, const ConstView& c,
                    const ProductOptions& options, const OperandNames& names) {
  if (!types_fit(a.dtype(), b.dtype(), c.dtype())) {
    fail(ErrorCode::type_mismatch,
         "{}: {}, {} and {} are {}, {} and {}, but must be all f64, c64 or c128; each f32, bf16 or f16; or "
         "u8 or i8, i8 and i32",
         check.operation(), names.a, names.b, names.c, a.dtype(), b.dtype(), c.dtype());
  }
  check_scalars(check, options, c.dtype());
  check.writable(names.c, c);
  check.apart(names.a, a, names.c, c);
  check.apart(names.b, b, names.c, c);
}

void multiply(const Checks& check, const Product& product, const Batch& batch, Place place,
              const Context& context) {
  const ContextState& state = state_of(context);
  if (!place.is_cpu()) return cuda::multiply(check, product, batch, place, state);
  if (goes_to_vendor(product, state)) return multiply_by_vendor(product, batch, state);
  if (product.c.dtype == DType::i32) check_fits_i32(check, product, batch, state);
  multiply_native(product, batch, state);
}

void multiply(const Checks& check, const JobList& products, Place place, const Context& context) {
  if (products.size == 0) return;
  const ContextState& state = state_of(context);
  if (!place.is_cpu()) return cuda::multiply(check, products, place, state);
  const Product first = products.at(0).product;
  // Only some of a list of complex products may be tiny.
  if (is_complex(first.c.dtype) || goes_to_vendor(first, state)) return multiply_by_vendor(products, state);
  for (Index index = 0; first.c.dtype == DType::i32 && index < products.size; ++index) {
    const auto [product, batch, factor] = products.at(index);
    check_fits_i32(check, product, batch, state);
  }
  multiply_native(products, state);
}

}  // namespace oarlock
