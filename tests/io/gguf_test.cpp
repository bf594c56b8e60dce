// GGUF's matrices in memory. tests/python checks the values of each type against the `gguf` package.

#include <random>

#include "io/gguf/types.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

TEST(GgufInMemory, AnyBlocksComeBackBitForBit) {
  int types = 0;
  for (std::uint32_t number = 0; number < 100; ++number) {
    const GgufMatrix matrix{number, 21, 512};
    if (!gguf_layout(matrix)) continue;
    ++types;
    const io::gguf::Type& type = *io::gguf::find_type(number);
    std::vector<std::byte> rows(matrix.outputs * type.row_bytes(matrix.inputs)), back(rows.size());
    std::mt19937 random(number);
    for (std::size_t at = 0; at < rows.size(); ++at) {
      unsigned byte = random() % 256;
      if (type.dtype) byte &= 0xBF;  // No NaN.
      rows[at] = static_cast<std::byte>(byte);
    }
    const Context context({.threads = 3});
    const PackedWeight weight = pack_gguf(matrix, rows, {}, context);
    EXPECT_EQ(weight.layout(), gguf_layout(matrix));
    unpack_gguf(weight, number, back, context);
    EXPECT_TRUE(back == rows) << type.name;

    const GuardedArray memory(DType::u8, {weight.bytes().size()});
    fill(0xAA, memory);
    const std::span bytes(static_cast<std::byte*>(memory.view().data()), weight.bytes().size());
    EXPECT_EQ(pack_gguf(matrix, rows, bytes).bytes().data(), bytes.data());
    EXPECT_TRUE(std::ranges::equal(bytes, weight.bytes())) << type.name;
  }
  EXPECT_EQ(types, 16);
}

TEST(GgufInMemory, RefusesWhatDoesNotFit) {
  std::vector<std::byte> rows(2 * 18);
  EXPECT_TRUE(refuses(ErrorCode::unsupported, "IQ1_S", [&] { pack_gguf({19, 1, 256}, rows); }));
  EXPECT_TRUE(refuses(ErrorCode::unsupported, "I32", [&] { pack_gguf({26, 1, 9}, rows); }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "not whole blocks", [&] { pack_gguf({2, 1, 48}, rows); }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "36 bytes", [&] { pack_gguf({2, 3, 32}, rows); }));
  const PackedWeight weight = pack_gguf({2, 2, 32}, rows);
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "IQ4_NL", [&] { unpack_gguf(weight, 20, rows); }));
}

}  // namespace
}  // namespace oarlock::test
