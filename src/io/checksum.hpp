#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>

#include "io/file.hpp"

namespace oarlock::io {

/// XXH3 in 64 bits, with no seed.
class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }

  void add(Bytes bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

}  // namespace oarlock::io
