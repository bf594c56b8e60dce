#include "core/memory.hpp"

#include <algorithm>
#include <span>
#include <thread>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

/// Takes each size in a scope inside the last, fills it, and checks it once the inner ones have come and
/// gone.
void nest(std::span<const Index> sizes, std::vector<const void*>& places) {
  if (sizes.empty()) return;
  Arena arena;
  const std::span first(arena.take<char>(sizes[0]), sizes[0]), second(arena.take<char>(100), 100);
  const auto mark = static_cast<char>(sizes.size());
  std::ranges::fill(first, mark);
  std::ranges::fill(second, -1);
  places.push_back(first.data());
  nest(sizes.subspan(1), places);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(second.data()) % cache_line, 0U);
  EXPECT_EQ(std::ranges::count(first, mark), sizes[0]);
}

TEST(Arenas, NestDeeplyAndFindTheSamePlacesAgain) {
  std::jthread([] {
    const std::vector<Index> sizes{1, 70'000, 63, 1 << 20, 5, 300'000, 300'000, 64, 65, 2 << 20, 7, 7};
    std::vector<const void*> first, second;
    nest(sizes, first);
    nest(sizes, second);
    EXPECT_EQ(first, second);
  }).join();
}

TEST(Arenas, GiveMoreThanTheyKeep) {
  std::vector<const void*> places;
  nest(std::vector<Index>{9 << 20, 7 << 20, 7 << 20, 7 << 20, 7 << 20, 7 << 20, 1}, places);
  EXPECT_TRUE(refuses(ErrorCode::out_of_memory, "cannot allocate", [] { Arena().take(Index{1} << 62); }));
}

}  // namespace
}  // namespace oarlock::test
