#include "core/overlap.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

TEST(Overlap, AgreesWithListingTheElements) {
  std::vector<std::int32_t> numbered(400);
  std::iota(numbered.begin(), numbered.end(), 0);
  std::mt19937 random(1);
  const auto random_view = [&] {
    Dims shape;
    Dims strides;
    for (auto axes = random() % 4; axes > 0; --axes) {
      shape.push_back(static_cast<int>(random() % 5));
      strides.push_back(static_cast<int>(random() % 25) - 12);
    }
    return view(&numbered[190 + random() % 20], shape, strides);
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const View a = random_view();
    const View b = random_view();
    const Values listed = values_of(a);
    const std::set<double> in_a(listed.begin(), listed.end());
    ASSERT_EQ(overlaps_itself(a), in_a.size() < listed.size()) << trial;
    ASSERT_EQ(overlap(a, b), std::ranges::any_of(values_of(b), [&](double id) { return in_a.contains(id); }))
        << trial;
  }
}

TEST(Overlap, SeparatesTheBlocksOfAHugeMatrix) {
  float origin = 0;  // Never dereferenced.
  const View matrix = view(&origin, {64, 1'000'000, 3, 768});
  EXPECT_FALSE(overlap(matrix.select(2, 0), matrix.select(2, 1)));
  EXPECT_FALSE(overlap(matrix.slice(3, 0, 5).t(), matrix.slice(3, 5, 768)));
  EXPECT_TRUE(overlap(matrix.slice(3, 0, 6), matrix.slice(3, 5, 768)));
}

TEST(Overlap, CountsBytesWhenTypesDiffer) {
  std::array<double, 8> memory{};
  const View even = view(memory, {4}, {2});
  auto* bytes = reinterpret_cast<std::uint8_t*>(memory.data());
  EXPECT_TRUE(overlap(even, view(bytes + 7, {1})));
  EXPECT_FALSE(overlap(even, view(bytes + 8, {3, 8}, {16, 1})));
}

}  // namespace
}  // namespace oarlock::test
