#pragma once

#include "core/arithmetic.hpp"

namespace oarlock::kernels {

/// Positions [begin, end).
struct Range {
  Index begin;
  Index end;

  Index size() const { return end - begin; }
  friend bool operator==(Range, Range) = default;
};

}  // namespace oarlock::kernels
