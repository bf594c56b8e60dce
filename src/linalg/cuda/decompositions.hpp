#pragma once

#include "linalg/problem.hpp"

namespace oarlock::cuda {

/// As `linalg::run_on_cpu`, except that where the statuses are wanted no failure is returned.
std::optional<linalg::Failure> decompose(const linalg::Problem& problem, const ContextState& context);

}  // namespace oarlock::cuda
