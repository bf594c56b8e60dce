#include "kernels/attention/staging.hpp"

#include "kernels/attention/prefetcher.hpp"
#include "kernels/attention/readers.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// Reads a vector of a row, of which `count` elements are left unless it `IsWhole`.
template <class Element, bool IsWhole>
HWY_INLINE Floats read_row(const std::byte* row, std::size_t column, Index count) {
  if constexpr (std::same_as<Element, std::int8_t>) {
    const std::byte* block = row + column / int8_group * q8_0_block_bytes;
    const auto* bytes = reinterpret_cast<const std::int8_t*>(block + sizeof(Float16));
    return load_bytes(bytes + column % int8_group) * splat_half(block);
  } else if constexpr (IsWhole) {
    return load_as<float>(reinterpret_cast<const Element*>(row) + column);
  } else {
    return load_first_as<float>(reinterpret_cast<const Element*>(row) + column,
                                std::clamp<Index>(count, 0, lanes<float>));
  }
}

HWY_INLINE const std::byte* row_of(const KeyRows& rows, Index key) {
  return static_cast<const std::byte*>(rows.first) +
         (rows.listed != nullptr ? rows.listed[key] : key) * rows.stride;
}

template <class Element>
void stage_keys(const KeyRows& shared, const Staging& staging) {
  constexpr int side = lanes<float>;
  const KeyRows rows = shared;
  Prefetcher ahead(rows.ahead, whole_lines(rows.count) / side * ceil_div(rows.size, side) * 2);
  for (Index first = 0; first < whole_lines(rows.count); first += side) {
    const std::byte* starts[side];
    OARLOCK_UNROLL
    for (int key = 0; key < side; ++key) starts[key] = row_of(rows, std::min(first + key, rows.count - 1));
    auto* to = staging.at<float>(0, first);
    const auto transpose = [&](Index column, auto is_whole) OARLOCK_INLINE_LAMBDA {
      Floats square[side];
      ahead.turn();
      OARLOCK_UNROLL
      for (int key = 0; key < side; ++key)
        square[key] = read_row<Element, is_whole>(starts[key], column, rows.size - column);
      transpose_square<float>(square);
      ahead.turn();
      OARLOCK_UNROLL
      for (int step = 0; step < side; ++step) {
        if (is_whole || column + step < rows.size)
          store(square[step], to + (column + step) * floats_per_line);
      }
    };
    Index column = 0;
    for (; column + side <= rows.size; column += side) transpose(column, std::true_type());
    if (column < rows.size) transpose(column, std::false_type());
  }
}

template <class Element>
void stage_values(const KeyRows& shared, const Staging& shared_staging) {
  const KeyRows rows = shared;
  const Staging staging = shared_staging;
  Prefetcher ahead(rows.ahead, rows.count);
  for (Index key = 0; key < rows.count; ++key) {
    const std::byte* row = row_of(rows, key);
    ahead.turn();
    Index column = 0;
    for (; column + int8_group <= rows.size; column += int8_group) {
      Floats group[int8_group / lanes<float>];
      OARLOCK_UNROLL
      for (int i = 0; i < int8_group; i += lanes<float>)
        group[i / lanes<float>] = read_row<Element, true>(row, (column & -int8_group) + i, 0);
      OARLOCK_UNROLL
      for (int i = 0; i < int8_group; i += lanes<float>)
        store(group[i / lanes<float>], staging.at<float>(key, (column & -int8_group) + i));
    }
    for (; column < whole_lines(rows.size); column += lanes<float>)
      store(read_row<Element, false>(row, column, rows.size - column), staging.at<float>(key, column));
  }
}

}  // namespace

constinit const StagingKernels staging_kernels{
    .keys = {stage_keys<float>, stage_keys<Float16>, stage_keys<BFloat16>, stage_keys<std::int8_t>},
    .values = {stage_values<float>, stage_values<Float16>, stage_values<BFloat16>,
               stage_values<std::int8_t>}};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
