#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>

#include "core/environment.hpp"
#include "io/file.hpp"
#include "kernels/hash.hpp"

namespace oarlock::io {

/// XXH3 in 64 bits, with no seed.
class Checksum {
 public:
  Checksum() : Checksum(environment(/*is_tolerant=*/true).isa) {}
  explicit Checksum(Isa isa) : kernels_(&kernels::hash_kernels(isa)) { XXH3_64bits_reset(&state_); }

  void add(Bytes bytes) { kernels_->update(&state_, bytes.data(), bytes.size()); }
  std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
  const kernels::HashKernels* kernels_;
};

}  // namespace oarlock::io
