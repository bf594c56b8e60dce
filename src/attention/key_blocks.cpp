#include "attention/key_blocks.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "product/tuning.hpp"

namespace oarlock {
namespace {

using kernels::floats_per_line;
using kernels::keys_per_block;

const kernels::Scheme& scheme_for(const HeadKeys& source, const Matrix& operand, Index rows, Isa isa) {
  if (source.cache != nullptr) {
    const Format& format = format_of(source.cache->storage());
    return format.is_narrow()
               ? kernels::narrow_schemes(isa, {.storage = format.storage}).for_rows(rows, format)
               : kernels::f32_products(isa).tiles;
  }
  const bool is_in_place =
      operand.dtype == DType::f32 && operand.column_stride == 1 && rows <= tuning::most_rows_on_b_in_place;
  return is_in_place ? kernels::f32_products(isa).tiles : kernels::f32_products(isa).tiles_on_copy;
}

}  // namespace

KeyBlock::Operand::Operand(const kernels::Scheme& chosen, Index depth, Index columns, const Machine& machine,
                           Arena& arena)
    : scheme(chosen), room(arena.take(scheme.room_for(depth, columns))) {
  block.a_step_stride = sizeof(float);
  block.prefetches_near = machine.prefers_near_prefetch;
}

void KeyBlock::Operand::unpack(Index depth, Index columns) {
  block.depth = depth;
  block.columns = columns;
  if (scheme.unpack != nullptr) scheme.unpack(block, room);
}

KeyBlock::KeyBlock(const HeadKeys& source, Index head_size, Index value_size, Index rows,
                   const Machine& machine, Arena& arena)
    : source_(source),
      head_size_(head_size),
      value_size_(value_size),
      rows_(rows),
      isa_(machine.isa),
      // Scores are whole lines of keys, which would reach past a matrix.
      keys_(scheme_for(source, source.keys.t(), source.cache != nullptr ? rows : many_rows, isa_), head_size,
            keys_per_block, machine, arena),
      values_(scheme_for(source, source.values, rows, isa_), keys_per_block, value_size, machine, arena),
      gathered_(arena.take(source.rows != nullptr
                               ? keys_per_block * std::max(head_size, value_size) * Index{sizeof(float)}
                               : 0)) {}

/// A block's keys or values: where they lie if their rows are neighbours, or else gathered until the next
/// call.
Matrix KeyBlock::rows_of(const Matrix& all, Index block, Index keys, Index size) const {
  if (source_.rows == nullptr) return all.from(block * keys_per_block, 0);
  const std::span rows(source_.rows + block * keys_per_block, static_cast<std::size_t>(keys));
  if (std::ranges::adjacent_find(rows, [](Index row, Index next) { return next != row + 1; }) == rows.end())
    return all.from(rows.front(), 0);
  const Matrix gathered = Matrix::by_rows(gathered_, all.dtype, size * bytes_of(all.dtype));
  const Index from_stride = all.row_bytes(), row_bytes = gathered.row_bytes();
  for (Index key = 0; key < keys; ++key) {
    if (all.column_stride == 1) {
      std::memcpy(gathered_ + key * row_bytes, advance(all.data, rows[key] * from_stride), row_bytes);
    } else {
      copy_matrix(isa_, all.from(rows[key], 0), gathered.from(key, 0), 1, size);
    }
  }
  return gathered;
}

void KeyBlock::open(Index block, Index keys, bool has_next) {
  if (source_.cache == nullptr) {
    // Stale lanes could be subnormal, and slow.
    if (const Index stride = kernels::copied_panel_stride(head_size_); keys % floats_per_line != 0)
      std::fill_n(keys_.room + keys / floats_per_line * stride, stride, std::byte{0});
    point_at(keys_.block, rows_of(source_.keys, block, keys, head_size_).t());
    keys_.unpack(head_size_, keys);
    point_at(values_.block, rows_of(source_.values, block, keys, value_size_));
    return values_.unpack(keys, value_size_);
  }
  const CacheLayout layout(*source_.cache);
  std::byte* data = detail::CacheAccess::block(*source_.cache, layout, source_.head, block);
  const Index key_bytes = layout.keys.bytes();
  keys_.block.point_at(data, layout.keys.stride);
  keys_.unpack(head_size_, keys);
  values_.block.point_at(data + key_bytes, layout.values.stride);
  values_.unpack(keys, value_size_);
  // Each product fetches the operand of the next, unless many rows make the wait for it small.
  if (rows_ > kernels::most_weighed_rows) return;
  keys_.block.ahead = {.start = data + key_bytes,
                       .run_bytes = layout.block_bytes - key_bytes,
                       .runs = keys == keys_per_block ? 1 : 0};
  values_.block.ahead = {
      .start = data + layout.block_bytes, .run_bytes = key_bytes, .runs = has_next ? 1 : 0};
}

void KeyBlock::score(const Matrix& queries, Index rows, kernels::KeyRange lines, float scale,
                     float* scores) const {
  kernels::Block block = keys_.block;
  block.rows = rows;
  block.columns = lines.end - lines.begin;
  block.a = queries.data;
  block.a_row_stride = queries.row_bytes();
  block.b = advance(block.b, lines.begin / floats_per_line * block.b_panel_stride);
  block.c = scores + lines.begin;
  block.c_row_stride = keys_per_block * sizeof(float);
  block.epilogue.alpha = scale;
  keys_.scheme.multiply(block);
}

void KeyBlock::combine(const float* weights, Index rows, kernels::KeyRange keys,
                       kernels::Records records) const {
  kernels::Block block = values_.block;
  block.rows = rows;
  block.depth = keys.end - keys.begin;
  block.a = weights + keys.begin;
  block.a_row_stride = keys_per_block * sizeof(float);
  if (keys.begin != 0)
    block.b = advance(block.b, keys.begin / values_.scheme.steps_per_line * block.b_line_stride);
  block.c = records.data;
  block.c_row_stride = records.stride() * Index{sizeof(float)};
  values_.scheme.multiply(block);
}

void KeyBlock::combine_weighted_only(const float* weights, kernels::KeyRange keys,
                                     kernels::Records record) const {
  for (Index column = 0; column < value_size_; ++column) {
    const auto* panel = static_cast<const float*>(
        advance(values_.block.b, column / floats_per_line * values_.block.b_panel_stride));
    float sum = 0;
    for (Index key = keys.begin; key < keys.end; ++key) {
      if (weights[key] != 0)
        sum = std::fma(weights[key], panel[key * floats_per_line + column % floats_per_line], sum);
    }
    record.values(0)[column] = sum;
  }
}

}  // namespace oarlock
