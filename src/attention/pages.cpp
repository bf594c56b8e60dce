#include "attention/pages.hpp"

#include "core/memory.hpp"
#include "core/system.hpp"
#include "core/text.hpp"
#include "formats/formats.hpp"

namespace oarlock {

using kernels::floats_per_line;
using kernels::int8_group;
using kernels::keys_per_block;
using kernels::Operand;

Operand::Encoding encoding_for(Storage storage) {
  switch (storage) {
    case Storage::f32: return Operand::f32;
    case Storage::f16: return Operand::f16;
    case Storage::bf16: return Operand::bf16;
    case Storage::int8: return Operand::int8;
    default:
      fail(ErrorCode::invalid_argument, "KeyValueCache: storage is {} but must be f32, f16, bf16 or int8",
           name_of(storage));
  }
}

PageLayout::PageLayout(const KeyValueCache& cache) {
  const Operand::Encoding encoding = encoding_for(cache.storage());
  const bool has_groups = encoding == Operand::int8;
  const Index element = format_of(cache.storage()).bits / 8, line = floats_per_line * element;
  const auto part = [&](Operand layout, Index size, Index offset) {
    layout.groups = has_groups ? ceil_div(size, int8_group) : 0;
    const Index element_bytes = keys_per_block * size * element;
    return PagePart{.layout = layout,
                    .offset = offset,
                    .element_bytes = element_bytes,
                    .bytes = element_bytes + keys_per_block * layout.groups * Index{sizeof(float)}};
  };
  const Index padded = round_up(cache.value_size(), has_groups ? int8_group : floats_per_line);
  keys = part({.encoding = encoding, .step_stride = line, .line_stride = cache.head_size() * line},
              cache.head_size(), 0);
  values =
      part({.encoding = encoding, .step_stride = padded * element, .line_stride = line}, padded, keys.bytes);
  head_bytes = keys.bytes + values.bytes;
}

std::vector<Page> new_pages(Index count, Index bytes, Index own_bytes) {
  // Huge pages stream faster, and a long cache can afford a part of one. Spare pages take no memory, and let
  // it fill the rest.
  const bool wants_huge_pages = own_bytes >= 2 * huge_page;
  if (wants_huge_pages)
    count = std::max(count, round_up(std::min(own_bytes, 16 * huge_page), huge_page) / bytes);
  std::vector<Page> pages;
  const std::shared_ptr<void> all =
      wants_huge_pages ? allocate_on_huge_pages(count * bytes) : allocate(count * bytes);
  for (Index index = 0; index < count; ++index) {
    pages.emplace_back(static_cast<std::byte*>(all.get()) + index * bytes,
                       [all, bytes](std::byte* page) { discard_pages(page, bytes); });
  }
  return pages;
}

bool is_shared(const Page& page) {
  if (page.use_count() > 1) return true;
  // Reading the count orders nothing. Lowering it does: the last owner's reads then come before our writes.
  Page(page).reset();
  return false;
}

}  // namespace oarlock
