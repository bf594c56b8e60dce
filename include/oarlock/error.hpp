#pragma once

#include <stdexcept>
#include <string>

#include "oarlock/export.hpp"

namespace oarlock {

/// The numbers are stable: the C API returns them.
enum class ErrorCode {
  invalid_argument = 1,
  shape_mismatch = 2,
  type_mismatch = 3,
  place_mismatch = 4,
  overlap = 5,       ///< An output shares elements with an input or with itself.
  overflow = 6,      ///< A size does not fit in 64 bits, or in a vendor's integers; or a sum in i32.
  out_of_range = 7,  ///< An index, an axis or a row id.
  out_of_memory = 8,
  read_only = 9,
  unsupported = 10,
  unavailable = 11,  ///< A back end, a routine or a device that cannot be had.
  io = 12,
  bad_file = 13,
  numerical = 14,  ///< Singular, not positive definite, not finite or not converged.
  device = 15,     ///< The device or one of its libraries reported a failure.
};

/// What every wrong call throws, before it writes anything.
class OARLOCK_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message);
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace oarlock
