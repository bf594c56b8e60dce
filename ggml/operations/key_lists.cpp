#include "operations/key_lists.hpp"

#include <fmt/format.h>

#include <numeric>
#include <stdexcept>

namespace oarlock::ggml {
namespace {

using Indices = std::vector<std::int32_t>;

/// Attention cuts its keys into blocks of this many, as docs/numerics.md promises.
constexpr Index keys_per_block = 128;

/// One batch of a mask whose elements have these bits.
template <class Bits>
class MaskReader {
 public:
  MaskReader(const MaskedKeys& keys, Index batch) : keys_(keys), batch_(batch) {}

  /// The columns that any query sees, oldest first, and whether the mask also adds to scores.
  std::pair<Indices, bool> columns_in_order() const {
    const Index width = keys_.mask->ne[0];
    std::vector<Bits> is_seen(width);
    Bits adds = 0;
    for (Index query = 0; query < keys_.q.ne[1]; ++query) {
      const Bits* mask = row(query);
      for (Index column = 0; column < width; ++column) {
        is_seen[column] |= mask[column] ^ hidden;
        adds |= mask[column] == hidden ? Bits{0} : static_cast<Bits>(mask[column] << 1);
      }
    }
    std::vector<std::pair<std::uint64_t, std::int32_t>> dated;
    for (std::int32_t column = 0; column < width; ++column) {
      if (is_seen[column] != 0) dated.emplace_back(time_of(column), column);
    }
    if (!std::ranges::is_sorted(dated)) std::ranges::sort(dated);
    Indices columns(dated.size());
    std::ranges::transform(dated, columns.begin(), [](const auto& entry) { return entry.second; });
    return {std::move(columns), adds != 0};
  }

  /// Writes those of `columns` that a query sees to the start of `room`.
  std::span<const std::int32_t> seen_by(Index query, const Indices& columns, Indices& room) const {
    const Bits* mask = row(query);
    std::size_t count = 0;
    for (const std::int32_t column : columns) {
      room[count] = column;
      count += mask[column] != hidden;
    }
    return std::span(room).first(count);
  }

  /// Fills in the addends of a list whose rows are still columns.
  void gather_addends(KeyList& list) const {
    list.addends.reserve(list.queries * list.rows.size());
    for (Index query = list.first_query; query < list.first_query + list.queries; ++query) {
      for (const std::int32_t column : list.rows)
        list.addends.push_back(static_cast<float>(std::bit_cast<Element>(row(query)[column])));
    }
  }

 private:
  using Element = std::conditional_t<sizeof(Bits) == 2, Float16, float>;
  static constexpr Bits hidden = static_cast<Bits>(sizeof(Bits) == 2 ? 0xFC00 : 0xFF800000);

  const Bits* row(Index query) const {
    return reinterpret_cast<const Bits*>(address_in(*keys_.mask, query, 0, batch_ % keys_.mask->ne[3]));
  }

  std::uint64_t time_of(Index column) const {
    if (keys_.order == nullptr) return 0;
    return keys_.order->time_of(
        address_in(keys_.k, keys_.row_at(column, batch_), 0, keys_.batch_of_keys(batch_)));
  }

  const MaskedKeys& keys_;
  Index batch_;
};

/// Adds a query, if its keys are the last query's, less some at the start and plus some at the end.
bool extend(KeyList& list, std::span<const std::int32_t> seen) {
  Indices& known = list.rows;
  const auto oldest = known.begin() + list.ranges[list.ranges.size() - 2];
  const auto begin = seen.empty() ? known.end() : std::find(oldest, known.end(), seen.front());
  const Index kept = known.end() - begin;
  if ((kept == 0 && !seen.empty()) || kept > std::ssize(seen) ||
      !std::equal(begin, known.end(), seen.begin()))
    return false;
  list.ranges.push_back(static_cast<std::int32_t>(begin - known.begin()));
  known.insert(known.end(), seen.begin() + kept, seen.end());
  list.ranges.push_back(static_cast<std::int32_t>(known.size()));
  ++list.queries;
  return true;
}

/// Where a window has passed the oldest keys, unseen ones stand in, so that blocks still follow positions.
KeyList begin_list(Index batch, Index query, std::span<const std::int32_t> seen, Index position) {
  const Index passed =
      seen.empty() ? 0 : std::max<Index>(position + 1 - std::ssize(seen), 0) % keys_per_block;
  KeyList list{batch, query, 1, Indices(passed, seen.empty() ? 0 : seen.front())};
  list.rows.insert(list.rows.end(), seen.begin(), seen.end());
  list.ranges = {static_cast<std::int32_t>(passed), static_cast<std::int32_t>(list.rows.size())};
  return list;
}

/// Lists one batch's keys by the mask's columns.
template <class Bits>
void list_batch(const MaskedKeys& keys, Index batch, std::span<const Index> positions,
                std::vector<KeyList>& lists) {
  const MaskReader<Bits> mask(keys, batch);
  const auto [columns, adds] = mask.columns_in_order();
  const std::size_t first = lists.size();
  Indices room(columns.size());
  const Index queries = keys.q.ne[1];
  for (Index query = 0; query < queries; ++query) {
    const std::span seen = mask.seen_by(query, columns, room);
    if (query == 0 || !extend(lists.back(), seen))
      lists.push_back(
          begin_list(batch, query, seen, positions.empty() ? 0 : positions[batch * queries + query]));
  }
  for (std::size_t index = first; adds && index < lists.size(); ++index) mask.gather_addends(lists[index]);
}

}  // namespace

Index MaskedKeys::row_at(Index column, Index batch) const {
  // Padding is negative, and hidden.
  const Index row = rows != nullptr ? std::max<Index>(index_in(*rows, column, batch), 0) : column;
  if (row >= k.ne[1]) throw std::out_of_range(fmt::format("attention is given row {} of {}", row, k.ne[1]));
  return row;
}

std::vector<KeyList> list_keys(const MaskedKeys& keys, std::span<const Index> positions) {
  if (std::ssize(positions) != keys.q.ne[1] * keys.q.ne[3]) positions = {};
  std::vector<KeyList> lists;
  for (Index batch = 0; batch < keys.q.ne[3]; ++batch) {
    if (keys.mask != nullptr && keys.mask->ne[2] == 1) {
      (is_f32(*keys.mask) ? list_batch<std::uint32_t> : list_batch<std::uint16_t>)(keys, batch, positions,
                                                                                   lists);
      continue;
    }
    lists.push_back(
        {batch, 0, keys.q.ne[1], Indices(keys.rows != nullptr ? keys.rows->ne[0] : keys.k.ne[1])});
    std::iota(lists.back().rows.begin(), lists.back().rows.end(), 0);
  }
  for (KeyList& list : lists) {
    for (std::int32_t& column : list.rows)
      column = static_cast<std::int32_t>(keys.row_at(column, list.batch));
  }
  return lists;
}

}  // namespace oarlock::ggml
