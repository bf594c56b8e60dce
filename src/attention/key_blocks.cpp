#include "attention/key_blocks.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/attention/rounding.hpp"
#include "kernels/attention/weighing.hpp"

namespace oarlock {
namespace {

using kernels::floats_per_line;
using kernels::keys_per_block;
using kernels::most_weighed_rows;
using kernels::Operand;
using kernels::Staging;

/// With more rows, decoding a block once costs less than decoding it in each tile.
constexpr Index most_rows_on_narrow = 12;

Operand::Encoding encoding_of(DType dtype) {
  if (dtype == DType::u8) return Operand::int8;
  return dtype == DType::f32 ? Operand::f32 : dtype == DType::f16 ? Operand::f16 : Operand::bf16;
}

Staging take_staging(Arena& arena, Index steps, Index columns) {
  const Index line_stride = kernels::copied_panel_stride(steps);
  return {.data = arena.take(ceil_div(columns, floats_per_line) * line_stride),
          .line_stride = line_stride,
          .scales = arena.take<float>(keys_per_block)};
}

/// For a matrix with any strides.
void stage_matrix(Isa isa, const Matrix& from, Index steps, Index columns, const Staging& to) {
  if (columns % floats_per_line != 0)
    std::fill_n(to.at<float>(0, columns & -floats_per_line), steps * floats_per_line, 0.0F);
  copy_to_panels(isa, from, steps, columns, DType::f32, to.data, to.line_stride);
}

}  // namespace

KeyBlock::KeyBlock(const Attention& attention, const Band& band, const Machine& machine, bool is_editable,
                   Arena& arena)
    : attention_(attention),
      band_(band),
      machine_(machine),
      products_(kernels::attention_products(machine.isa)),
      stagers_(kernels::staging_kernels(machine.isa)),
      is_editable_(is_editable),
      walk_(attention, band),
      wide_keys_(take_staging(arena, attention.head_size, keys_per_block)),
      wide_values_(take_staging(arena, keys_per_block, attention.value_size)) {
  if (attention.is_int16) {
    short_keys_ = take_staging(arena, ceil_div(attention.head_size, 2), keys_per_block);
    short_values_ = take_staging(arena, keys_per_block / 2, attention.value_size);
  }
  if (attention.key_rows != nullptr)
    gathered_ = arena.take(keys_per_block * std::max(attention.head_size, attention.value_size) *
                           Index{sizeof(float)});
}

void KeyBlock::open(Index block, Index head) {
  const BlockPlace& place = walk_.move_to(block);
  const bool stages_values = !can_read_values_in_place(place);
  const BlockWalk::Fetches fetches = walk_.fetches_at(head, stages_values || attention_.is_int16);
  keys.ahead = {.region = fetches.with_keys, .to_l1 = machine_.prefers_l1_prefetch};
  values.ahead = {.region = fetches.with_values, .to_l1 = machine_.prefers_l1_prefetch};
  band_.sequence->cache != nullptr ? open_page(place, head, stages_values)
                                   : open_rows(place, head, stages_values);
  if (stages_values) values.operand = wide_values_.as(Operand::f32);
  if (attention_.is_int16) {
    const kernels::RoundingKernels& rounding = kernels::rounding_kernels(machine_.isa);
    rounding.keys[keys.operand.encoding](keys.operand, attention_.head_size, place.keys, short_keys_,
                                         share_with_staging(keys));
    rounding.values[values.operand.encoding](values.operand, place.keys, attention_.value_size, short_values_,
                                             share_with_staging(values));
    keys.operand = short_keys_.as(Operand::int16);
    values.operand = short_values_.as(Operand::int16);
  }
  keys.multiply = products_.keys.of(keys.operand, machine_.has_byte_dot_product).multiply;
  values.multiply = products_.values.of(values.operand, machine_.has_byte_dot_product).multiply;
}

bool KeyBlock::can_read_values_in_place(const BlockPlace& place) const {
  const KeySource& source = walk_.values;
  const bool is_page = band_.sequence->cache != nullptr;
  const bool has_whole_lines = source.matrices.first.column_stride == 1 && source.size % floats_per_line == 0;
  if (!is_page && (place.listed != nullptr || source.is_q8_0() || !has_whole_lines)) return false;
  if (attention_.is_int16) return true;  // Rounding stages them.
  const bool is_f32 =
      is_page ? source.part.layout.encoding == Operand::f32 : source.matrices.first.dtype == DType::f32;
  return !is_editable_ && band_.rows <= (is_f32 ? most_weighed_rows : most_rows_on_narrow);
}

/// For a few rows, staging or rounding is much of the work, and so takes half of what a side has to prefetch.
kernels::Ahead KeyBlock::share_with_staging(Side& side) const {
  if (band_.rows > most_weighed_rows) return {};
  const kernels::Ahead first{.region = part_of(side.ahead.region, 2, 0), .to_l1 = side.ahead.to_l1};
  side.ahead.region = part_of(side.ahead.region, 2, 1);
  return first;
}

void KeyBlock::open_page(const BlockPlace& place, Index head, bool stages_values) {
  std::byte* page = walk_.page_of(place, head);
  keys.operand = walk_.keys.part.in(page);
  values.operand = walk_.values.part.in(page);
  if (!stages_values) return;
  if (keys.operand.encoding != Operand::f32) {
    products_.keys.of(keys.operand)
        .widen(keys.operand, attention_.head_size, place.keys, wide_keys_, share_with_staging(keys));
    keys.operand = wide_keys_.as(Operand::f32);
  }
  products_.values.of(values.operand)
      .widen(values.operand, place.keys, attention_.value_size, wide_values_, share_with_staging(values));
}

void KeyBlock::open_rows(const BlockPlace& place, Index head, bool stages_values) {
  const auto first_row = [&](const KeySource& source) {
    return source.matrices.at(head).from(place.first_row, 0);
  };
  const auto stage_rows = [&](const KeySource& source, const auto& stagers, const Staging& to, Side& side) {
    const Matrix rows = first_row(source);
    stagers[encoding_of(rows.dtype)]({.first = rows.data,
                                      .stride = rows.row_bytes(),
                                      .listed = place.listed,
                                      .count = place.keys,
                                      .size = source.size,
                                      .ahead = share_with_staging(side)},
                                     to);
  };
  keys.operand = wide_keys_.as(Operand::f32);
  if (walk_.keys.matrices.first.column_stride == 1) {
    stage_rows(walk_.keys, stagers_.keys, wide_keys_, keys);
  } else {
    stage_matrix(machine_.isa, gathered(walk_.keys, place, head).t(), attention_.head_size, place.keys,
                 wide_keys_);
  }
  if (const Matrix rows = first_row(walk_.values); !stages_values) {
    values.operand = {.encoding = encoding_of(rows.dtype),
                      .data = rows.data,
                      .step_stride = rows.row_bytes(),
                      .line_stride = floats_per_line * bytes_of(rows.dtype)};
  } else if (rows.column_stride == 1) {
    stage_rows(walk_.values, stagers_.values, wide_values_, values);
  } else {
    stage_matrix(machine_.isa, gathered(walk_.values, place, head), place.keys, attention_.value_size,
                 wide_values_);
  }
}

/// A block's rows where they lie, or if they are listed, a copy that lasts until the next call.
Matrix KeyBlock::gathered(const KeySource& source, const BlockPlace& place, Index head) const {
  const Matrix all = source.matrices.at(head);
  if (place.listed == nullptr) return all.from(place.first_row, 0);
  const Matrix copy = Matrix::by_rows(gathered_, all.dtype, source.row_bytes());
  for (Index key = 0; key < place.keys; ++key)
    copy_matrix(machine_.isa, all.from(place.listed[key], 0), copy.from(key, 0), 1, source.size);
  return copy;
}

void KeyBlock::erase_unweighted(const float* weights, kernels::Range range) const {
  for (Index key = range.begin; key < range.end; ++key) {
    for (Index column = 0; weights[key] == 0 && column < attention_.value_size; ++column)
      *wide_values_.at<float>(key, column) = 0;
  }
}

void KeyBlock::round_as_keys(const Matrix& rows, Index count, float* scales) const {
  const Index size = attention_.head_size;
  stagers_.keys[Operand::f32]({.first = rows.data,
                               .stride = rows.row_bytes(),
                               .listed = nullptr,
                               .count = count,
                               .size = size,
                               .ahead = {}},
                              wide_keys_);
  kernels::rounding_kernels(machine_.isa)
      .keys[Operand::f32](wide_keys_.as(Operand::f32), size, count, short_keys_, {});
  std::copy_n(short_keys_.scales, count, scales);
  for (Index first = 0; first < count; first += floats_per_line) {
    const Matrix words = Matrix::by_rows(short_keys_.at<float>(0, first), DType::f32, cache_line);
    copy_matrix(machine_.isa, words.t(), rows.from(first, 0), std::min(count - first, floats_per_line),
                ceil_div(size, 2));
  }
}

}  // namespace oarlock
