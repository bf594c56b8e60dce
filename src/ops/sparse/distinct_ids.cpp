#include "ops/sparse/distinct_ids.hpp"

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

Index count_rows(std::span<const SelectedRowsView> inputs) {
  Index count = 0;
  for (const SelectedRowsView& input : inputs) {
    if (__builtin_add_overflow(count, input.rows.size(), &count))
      fail(ErrorCode::overflow, "merge: the number of rows overflows 64 bits");
  }
  return count;
}

/// Writes the inputs' ids end to end, and returns the bits that any of them has.
Word list_ids(std::span<const SelectedRowsView> inputs, Word* list) {
  Word all_bits = 0;
  for (const SelectedRowsView& input : inputs) {
    const auto* ids = input.rows.data<Index>();
    const Index stride = input.rows.strides()[0];
    const Index count = input.rows.size();
    for (Index row = 0; row < count; ++row) all_bits |= * list++ = static_cast<Word>(ids[row * stride]);
  }
  return all_bits;
}

}  // namespace

DistinctIds::DistinctIds(std::span<const SelectedRowsView> inputs)
    : count_(count_rows(inputs)),
      memory_(checked_product("merge", count_, 2 * sizeof(Word))),
      words_(memory_.data<Word>()),
      spare_(words_ + count_) {
  const Index count = count_;
  const int row_bits = bits_for(count);
  const Word row_mask = (Word{1} << row_bits) - 1;
  const int id_bits = bits_for(list_ids(inputs, words_));
  for (Index row = 0; row < count; ++row) words_[row] = words_[row] << row_bits | row;

  // Ids too wide for the room, such as hashes, are sorted a slice at a time, lowest first.
  const int room = 64 - row_bits;
  for (int sorted = 0; sorted < id_bits; sorted += room) {
    if (sorted > 0) list_ids(inputs, spare_);
    for (Word& word : std::span(words_, sorted > 0 ? count : 0))
      word = spare_[word & row_mask] >> sorted << row_bits | (word & row_mask);
    sort_by_bits(row_bits, std::min(room, id_bits - sorted));
  }

  // The distinct ids overwrite the words that have been read.
  const bool holds_whole_ids = id_bits <= room;
  if (!holds_whole_ids) list_ids(inputs, spare_);
  Index distinct = 0;
  Word last_id = ~Word{0};
  for (const Word word : std::span(words_, count)) {
    Word& place = spare_[word & row_mask];
    const Word id = holds_whole_ids ? word >> row_bits : place;
    distinct += id != last_id ? 1 : 0;
    words_[distinct - 1] = last_id = id;
    place = distinct - 1;
  }
  ids_ = Tensor::copy_of(ConstView(words_, DType::i64, {distinct}));
}

void DistinctIds::sort_by_bits(int first, int count) {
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
