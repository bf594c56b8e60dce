#pragma once

#include "core/arithmetic.hpp"
#include "oarlock/dtype.hpp"
#include "oarlock/linalg.hpp"

// LAPACK's documented minimum workspaces, in 64 bits. A library's own answer can be too small: it may have
// been rounded to a float, or have overflowed.

namespace oarlock::linalg::lapack {

/// Elements in work, rwork and iwork.
struct WorkSizes {
  Index work = 1;
  Index real_work = 1;
  Index integers = 1;
};

enum class SvdJob : char { values = 'N', thin = 'S', full = 'A' };

WorkSizes syevd_minimum(DType dtype, Index n, bool vectors);
WorkSizes geev_minimum(Index n);
WorkSizes gesdd_minimum(DType dtype, Index m, Index n, SvdJob job);
WorkSizes gesvd_minimum(Index m, Index n);
WorkSizes least_squares_minimum(DType dtype, LstsqDriver driver, Index m, Index n, Index right_hand_sides);

/// The size that a query's answer stands for, given the real type that carried it.
Index size_from_query(double answer, DType real_type);

}  // namespace oarlock::linalg::lapack
