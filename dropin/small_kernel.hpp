#pragma once

#include <cstdint>

namespace oarlock::dropin {

/// c = alpha·a·b + beta·c, with no size 0. The rows of b and c are contiguous, and steps count elements.
template <class T>
struct SmallProduct {
  std::int64_t m, n, k;
  const T* a;
  std::int64_t a_row_step, a_column_step;
  const T* b;
  std::int64_t b_row_step;
  T* c;
  std::int64_t c_row_step;
  T alpha, beta;
};

// small_kernel.cpp is compiled once for each.
namespace avx2 {
void multiply(const SmallProduct<float>& product);
void multiply(const SmallProduct<double>& product);
}  // namespace avx2
namespace avx512 {
void multiply(const SmallProduct<float>& product);
void multiply(const SmallProduct<double>& product);
}  // namespace avx512

}  // namespace oarlock::dropin
