#pragma once

#include <string>

// The contender that loads a BLAS by path, and calls it directly.

namespace bench {

/// Null if the library lacks it.
void* vendor_address(const std::string& name);

template <class Signature>
Signature* vendor_function(const std::string& name) {
  return reinterpret_cast<Signature*>(vendor_address(name));
}

/// The letter in a routine's name.
template <class T>
inline const std::string prefix = sizeof(T) == 4 ? "s" : "d";

bool is_openblas();

}  // namespace bench
