#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string>

#include "core/text.hpp"
#include "oarlock/tensor.hpp"

namespace oarlock::test {

inline std::string bytes_in(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.size() * size_of(tensor.dtype())};
}

inline std::string digest_of(const std::string& bytes) {
  return text("{:016x}", XXH64(bytes.data(), bytes.size(), 0));
}

}  // namespace oarlock::test
