#pragma once

#include "kernels/attention/blocks.hpp"
#include "oarlock/cache.hpp"

// A page of a cache is one block of every head. A head has its keys, their scales, its values and theirs.
// Keys lie in lines of 16, whose steps are end to end. A value is a row, padded with zeros.

namespace oarlock {

using Page = std::shared_ptr<std::byte>;

/// At least `count` pages, for a cache that will have grown by `own_bytes` with them. Each returns its own
/// memory to the system.
std::vector<Page> new_pages(Index count, Index bytes, Index own_bytes);

/// If not, it is safe to write.
bool is_shared(const Page& page);

/// Those that follow are spare.
inline std::size_t pages_in_use(const KeyValueCache& cache) {
  if (cache.size() == cache.start()) return 0;
  return static_cast<std::size_t>(ceil_div(cache.size(), kernels::keys_per_block) -
                                  cache.start() / kernels::keys_per_block);
}

/// Refuses a storage that a cache cannot have.
kernels::Operand::Encoding encoding_for(Storage storage);

struct detail::CacheAccess {
  static auto& state(KeyValueCache& cache) { return cache.state_; }
  static std::byte* page(const KeyValueCache& cache, Index block) {
    return cache.state_.pages[static_cast<std::size_t>(block - cache.start() / kernels::keys_per_block)]
        .get();
  }
};

/// Where the keys or the values of one head lie in a page.
struct PagePart {
  kernels::Operand layout;
  Index offset;
  Index element_bytes;
  Index bytes;

  std::byte* elements(std::byte* head) const { return head + offset; }
  float* scales(std::byte* head) const { return reinterpret_cast<float*>(head + offset + element_bytes); }
  kernels::Operand in(std::byte* head) const {
    kernels::Operand operand = layout;
    operand.data = elements(head);
    operand.scales = scales(head);
    return operand;
  }
  kernels::Region region(std::byte* head) const {
    return {.start = elements(head), .run_bytes = bytes, .runs = 1};
  }
};

struct PageLayout {
  PageLayout() = default;
  explicit PageLayout(const KeyValueCache& cache);

  std::byte* head(const KeyValueCache& cache, Index block, Index index) const {
    return detail::CacheAccess::page(cache, block) + index * head_bytes;
  }

  PagePart keys{};
  PagePart values{};
  Index head_bytes = 0;
};

}  // namespace oarlock
