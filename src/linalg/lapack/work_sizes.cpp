#include "linalg/lapack/work_sizes.hpp"

#include <algorithm>
#include <cmath>

#include "core/dtypes.hpp"

namespace oarlock::linalg::lapack {
namespace {

/// The formulas are evaluated in doubles, which are exact for any size that memory can hold and cannot wrap.
Index saturated(double size) { return size > 0 ? static_cast<Index>(std::ceil(std::min(size, 0x1p62))) : 1; }

WorkSizes sizes(double work, double real_work = 1, double integers = 1) {
  return {saturated(work), saturated(real_work), saturated(integers)};
}

struct Sides {
  Sides(Index m, Index n)
      : shorter(static_cast<double>(std::min(m, n))), longer(static_cast<double>(std::max(m, n))) {}
  double shorter, longer;
};

WorkSizes gelsd_minimum(DType dtype, double k, double longer, double sides) {
  constexpr double leaf = 25;  // The order at which divide and conquer stops dividing.
  const double levels = std::max(0.0, std::floor(std::log2(k / (leaf + 1))) + 1);
  const double tree = 2 * k * leaf + 8 * k * levels + (leaf + 1) * (leaf + 1);
  const double integers = 3 * k * levels + 11 * k;
  if (!is_complex(dtype)) return sizes(std::max(12 * k + tree + k * sides, 3 * k + longer), 1, integers);
  return sizes(2 * k + std::max(longer, k * sides),
               10 * k + tree + 3 * leaf * sides + k * (1 + sides) + 2 * sides, integers);
}

}  // namespace

WorkSizes syevd_minimum(DType dtype, Index order, bool vectors) {
  const auto n = static_cast<double>(order);
  if (!vectors) return is_complex(dtype) ? sizes(n + 1, n) : sizes(2 * n + 1);
  return is_complex(dtype) ? sizes(2 * n + n * n, 1 + 5 * n + 2 * n * n, 3 + 5 * n)
                           : sizes(1 + 6 * n + 2 * n * n, 1, 3 + 5 * n);
}

WorkSizes geev_minimum(Index n) { return sizes(4 * static_cast<double>(n), 2 * static_cast<double>(n)); }

WorkSizes gesdd_minimum(DType dtype, Index m, Index n, SvdJob job) {
  const auto [k, longer] = Sides(m, n);
  if (is_complex(dtype)) {
    if (job == SvdJob::values) return sizes(2 * k + longer, 7 * k, 8 * k);
    return sizes(k * k + 2 * k + longer, k * std::max(5 * k + 7, 2 * longer + 2 * k + 1), 8 * k);
  }
  if (job == SvdJob::values) return sizes(3 * k + std::max(longer, 7 * k), 1, 8 * k);
  return sizes(4 * k * k + 6 * k + (job == SvdJob::full ? longer : k), 1, 8 * k);
}

WorkSizes gesvd_minimum(Index m, Index n) {
  const auto [k, longer] = Sides(m, n);
  return sizes(std::max(3 * k + longer, 5 * k), 5 * k);
}

WorkSizes least_squares_minimum(DType dtype, LstsqDriver driver, Index m, Index n, Index right_hand_sides) {
  const auto [k, longer] = Sides(m, n);
  const auto sides = static_cast<double>(right_hand_sides), columns = static_cast<double>(n);
  switch (driver) {
    case LstsqDriver::gels: return sizes(k + std::max(k, sides));
    case LstsqDriver::gelsy: return sizes(std::max(k + 3 * columns + 1, 2 * k + sides), 2 * columns);
    case LstsqDriver::gelss: return sizes(3 * k + std::max({2 * k, longer, sides}), 5 * k);
    default: return gelsd_minimum(dtype, k, longer, sides);
  }
}

Index size_from_query(double answer, DType real_type) {
  const bool may_be_rounded_down = real_type == DType::f32 && answer >= 0x1p24;
  return saturated(may_be_rounded_down ? std::nextafter(static_cast<float>(answer), HUGE_VALF) : answer);
}

}  // namespace oarlock::linalg::lapack
