#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>

std::uint64_t hash_of(const void* data, std::size_t bytes, std::uint64_t seed) {
  return XXH64(data, bytes, seed);
}
