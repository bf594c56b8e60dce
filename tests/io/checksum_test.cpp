#include "io/checksum.hpp"

#include <algorithm>
#include <random>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Checksums);

TEST_P(Checksums, AreXxh3HoweverTheBytesAreCut) {
  std::mt19937 random(1);
  std::vector<unsigned char> bytes(70000);
  std::ranges::generate(bytes, [&] { return static_cast<unsigned char>(random()); });
  for (const std::size_t size : {0, 1, 240, 241, 1024, 1025, 69999}) {
    for (const std::size_t piece : {63, 257, 4096, 70000}) {
      io::Checksum checksum(GetParam());
      const io::Bytes all = std::as_bytes(std::span(bytes).subspan(1, size));
      for (std::size_t done = 0; done < size; done += piece)
        checksum.add(all.subspan(done, std::min(piece, size - done)));
      EXPECT_EQ(checksum.value(), XXH3_64bits(all.data(), size)) << size << " in pieces of " << piece;
    }
  }
}

}  // namespace
}  // namespace oarlock::test
