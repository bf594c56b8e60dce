#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "oarlock/export.hpp"

// The vendors' names are "openblas", "mkl", "blis", "atlas" and "reference". "system" is whatever provides
// libblas.so.3 and liblapack.so.3. Anything with a slash or ".so" in it is a library's path.

namespace oarlock {

/// A BLAS or LAPACK library that has been opened.
struct BackendInfo {
  /// What to give as `ContextOptions::backend`.
  std::string name;
  std::string path;
  /// As the library states it; empty if it does not.
  std::string version;
  /// 32 or 64.
  int integer_bits = 32;
  /// Where the same name finds LAPACK; empty if it does not.
  std::string lapack_path;
  /// The standard routines that Oarlock can use and these libraries lack.
  std::vector<std::string> missing_routines;
};

/// Opens the library with this name or path. Throws `ErrorCode::unavailable`, listing each path tried.
OARLOCK_API BackendInfo backend_info(std::string_view backend);

/// Opens every vendor's library that can be found. Libraries are never closed, and MKL makes its symbols
/// visible to the whole process.
OARLOCK_API std::vector<BackendInfo> backends();

/// Tells Oarlock where a host keeps a vendor's library. The path is tried before the usual places, and is not
/// opened until it is needed.
OARLOCK_API void offer_backend(std::string_view name, std::string_view path);

}  // namespace oarlock
