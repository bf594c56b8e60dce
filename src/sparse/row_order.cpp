#include "sparse/row_order.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "core/shapes.hpp"
#include "core/text.hpp"

namespace oarlock {
namespace {

using Word = std::uint64_t;

/// More buckets than this thrash the first-level cache.
constexpr int widest_digit = 10;

int bits_for(Word value) { return static_cast<int>(std::bit_width(value)); }

}  // namespace

RowOrder::RowOrder(std::span<const SelectedRowsView> inputs, Index count)
    : inputs_(inputs),
      count_(count),
      memory_(checked_product("merge", count, 2 * sizeof(Word))),
      words_(memory_.data<Word>()),
      spare_(words_ + count) {
  Index longest = 0;
  for (const SelectedRowsView& part : inputs) longest = std::max(longest, part.rows.size());
  row_bits_ = bits_for(longest);
  origin_bits_ = row_bits_ + bits_for(inputs.size() - 1);
  if (origin_bits_ > 60)
    fail(ErrorCode::overflow, "merge: {} inputs of up to {} rows are too many", inputs.size(), longest);
  row_mask_ = (Word{1} << row_bits_) - 1;
  origin_mask_ = (Word{1} << origin_bits_) - 1;

  Word all_ids = 0;
  Word* word = words_;
  const int shift = origin_bits_;
  for (std::size_t part = 0; part < inputs.size(); ++part) {
    const auto* ids = inputs[part].rows.data<Index>();
    const Index stride = inputs[part].rows.strides()[0];
    const Index rows = inputs[part].rows.size();
    const Word first_origin = part << row_bits_;
    for (Index index = 0; index < rows; ++index) {
      const auto value = static_cast<Word>(ids[index * stride]);
      all_ids |= value;
      *word++ = value << shift | (first_origin + index);
    }
  }

  // Ids too wide for the room, such as hashes, are sorted a slice at a time, lowest first.
  const int id_bits = bits_for(all_ids);
  const int room = 64 - origin_bits_;
  holds_whole_ids_ = id_bits <= room;
  for (int sorted = 0; sorted < id_bits; sorted += room) {
    for (Index position = 0; sorted > 0 && position < count; ++position) {
      words_[position] = static_cast<Word>(look_up_id(position)) >> sorted << origin_bits_ |
                         (words_[position] & origin_mask_);
    }
    sort_by_bits(origin_bits_, std::min(room, id_bits - sorted));
  }
}

void RowOrder::sort_by_bits(int first, int count) {
  const int widest = std::clamp(bits_for(count_), 4, widest_digit);
  const int passes = static_cast<int>(ceil_div(count, widest));
  const int digit_bits = static_cast<int>(ceil_div(count, passes));
  const Word mask = (Word{1} << digit_bits) - 1;
  for (int shift = first; shift < first + count; shift += digit_bits) {
    const std::span<const Word> words(words_, count_);
    Word* sorted = spare_;
    std::array<Index, 1 << widest_digit> starts;
    std::fill_n(starts.begin(), mask + 1, 0);
    for (const Word word : words) ++starts[word >> shift & mask];
    std::exclusive_scan(starts.begin(), starts.begin() + mask + 1, starts.begin(), Index{0});
    for (const Word word : words) sorted[starts[word >> shift & mask]++] = word;
    std::swap(words_, spare_);
  }
}

}  // namespace oarlock
