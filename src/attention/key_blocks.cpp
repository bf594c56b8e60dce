#include "attention/key_blocks.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "product/tuning.hpp"

namespace oarlock {
namespace {

using kernels::floats_per_line;
using kernels::keys_per_block;

/// One line more than they need, so that panels filled side by side do not compete for one set of the cache.
Index key_panel_stride(Index head_size) { return (round_up(head_size, 2) + 1) * cache_line; }
constexpr Index value_panel_stride = (keys_per_block + 1) * cache_line;

Index key_bytes(Index head_size) { return keys_per_block / floats_per_line * key_panel_stride(head_size); }
Index value_bytes(Index value_size) { return ceil_div(value_size, floats_per_line) * value_panel_stride; }

}  // namespace

Index KeyBlock::scratch_bytes(Index head_size, Index value_size) {
  return key_bytes(head_size) + value_bytes(value_size) +
         keys_per_block * std::max(head_size, value_size) * Index{sizeof(float)};
}

KeyBlock::KeyBlock(const HeadKeys& source, Index head_size, Index value_size, Index rows, std::byte* scratch,
                   const Machine& machine)
    : source_(source),
      head_size_(head_size),
      value_size_(value_size),
      rows_(rows),
      key_scratch_(scratch),
      value_scratch_(scratch + key_bytes(head_size)),
      gathered_(value_scratch_ + value_bytes(value_size)),
      machine_(machine) {}

KeyBlock::Operand KeyBlock::plain(const void* data, Index line_stride, Index panel_stride) const {
  return {static_cast<const std::byte*>(data), line_stride, panel_stride, 1,
          kernels::f32_products(machine_.isa).multiply};
}

KeyBlock::Operand KeyBlock::from_cache(Panels panels, std::byte* data, Index outputs, Index inputs,
                                       std::byte* scratch) const {
  if (!is_narrow(panels.layout.storage)) return plain(data, cache_line, panels.stride);
  if (rows_ <= tuning::most_rows_to_widen_halves) {
    return {data, cache_line, panels.stride, panels.steps_per_line(),
            kernels::narrow_kernels(machine_.isa, panels.layout).multiply};
  }
  panels.data = data;
  panels.widen(machine_.isa, 0, outputs, 0, inputs, reinterpret_cast<float*>(scratch));
  return plain(scratch, cache_line, panels.widened_stride(inputs));
}

/// A block's keys or values: where they lie if their rows are neighbours, or else gathered until the next
/// call.
Matrix KeyBlock::rows_of(const Matrix& all, Index block, Index keys, Index size) const {
  if (source_.rows == nullptr) return all.from(block * keys_per_block, 0);
  const std::span rows(source_.rows + block * keys_per_block, static_cast<std::size_t>(keys));
  if (std::ranges::adjacent_find(rows, [](Index row, Index next) { return next != row + 1; }) == rows.end())
    return all.from(rows.front(), 0);
  const Matrix gathered{gathered_, all.dtype, size, 1};
  const Index from_stride = all.row_bytes(), row_bytes = gathered.row_bytes();
  for (Index key = 0; key < keys; ++key) {
    if (all.column_stride == 1) {
      std::memcpy(gathered_ + key * row_bytes, advance(all.data, rows[key] * from_stride), row_bytes);
    } else {
      copy_matrix(machine_.isa, all.from(rows[key], 0), gathered.from(key, 0), 1, size);
    }
  }
  return gathered;
}

void KeyBlock::open(Index block, Index keys, bool has_next) {
  if (source_.cache != nullptr) {
    const CacheLayout layout(*source_.cache);
    std::byte* data = detail::CacheAccess::block(*source_.cache, layout, source_.head, block);
    const Index key_size = layout.keys.bytes();
    keys_ = from_cache(layout.keys, data, keys, head_size_, key_scratch_);
    values_ = from_cache(layout.values, data + key_size, value_size_, keys, value_scratch_);
    // Each product fetches the operand of the next, unless many rows make the wait for it small.
    if (rows_ > kernels::most_weighed_rows) return;
    if (keys == keys_per_block) keys_.next = {data + key_size, layout.block_bytes - key_size, 0, 1};
    if (has_next) values_.next = {data + layout.block_bytes, key_size, 0, 1};
    return;
  }
  const Index stride = key_panel_stride(head_size_);
  // Stale lanes could be subnormal, and slow.
  if (keys % floats_per_line != 0)
    std::fill_n(key_scratch_ + keys / floats_per_line * stride, stride, std::byte{0});
  copy_to_panels(machine_.isa, rows_of(source_.keys, block, keys, head_size_).t(), head_size_, keys,
                 DType::f32, key_scratch_, stride);
  keys_ = plain(key_scratch_, cache_line, stride);
  const Matrix values = rows_of(source_.values, block, keys, value_size_);
  if (values.dtype == DType::f32 && values.column_stride == 1 && rows_ <= tuning::most_rows_on_b_in_place) {
    values_ = plain(values.data, values.row_bytes(), cache_line);
    return;
  }
  copy_to_panels(machine_.isa, values, keys, value_size_, DType::f32, value_scratch_, value_panel_stride);
  values_ = plain(value_scratch_, cache_line, value_panel_stride);
}

void KeyBlock::score(const Matrix& queries, Index rows, kernels::KeyRange lines, float scale,
                     float* scores) const {
  keys_.multiply({.rows = rows,
                  .columns = lines.end - lines.begin,
                  .depth = (head_size_ + keys_.steps_per_line - 1) & -keys_.steps_per_line,
                  .a = queries.data,
                  .a_row_stride = queries.row_bytes(),
                  .a_step_stride = sizeof(float),
                  .b = keys_.data + lines.begin / floats_per_line * keys_.panel_stride,
                  .b_line_stride = keys_.line_stride,
                  .b_panel_stride = keys_.panel_stride,
                  .c = scores + lines.begin,
                  .c_row_stride = keys_per_block * sizeof(float),
                  .epilogue = {.alpha = scale},
                  .ahead = keys_.next,
                  .prefetches_near = machine_.prefers_near_prefetch});
}

void KeyBlock::combine(const float* weights, Index rows, kernels::KeyRange keys,
                       kernels::Records records) const {
  values_.multiply({.rows = rows,
                    .columns = value_size_,
                    .depth = (keys.end - keys.begin + values_.steps_per_line - 1) & -values_.steps_per_line,
                    .a = weights + keys.begin,
                    .a_row_stride = keys_per_block * sizeof(float),
                    .a_step_stride = sizeof(float),
                    .b = values_.data + keys.begin / values_.steps_per_line * values_.line_stride,
                    .b_line_stride = values_.line_stride,
                    .b_panel_stride = values_.panel_stride,
                    .c = records.data,
                    .c_row_stride = records.stride() * Index{sizeof(float)},
                    .epilogue = {},
                    .ahead = values_.next,
                    .prefetches_near = machine_.prefers_near_prefetch});
}

void KeyBlock::combine_weighted_only(const float* weights, kernels::KeyRange keys,
                                     kernels::Records record) const {
  for (Index column = 0; column < value_size_; ++column) {
    const auto* panel =
        reinterpret_cast<const float*>(values_.data + column / floats_per_line * values_.panel_stride);
    float sum = 0;
    for (Index key = keys.begin; key < keys.end; ++key) {
      if (weights[key] != 0)
        sum = std::fma(weights[key], panel[key * floats_per_line + column % floats_per_line], sum);
    }
    record.values(0)[column] = sum;
  }
}

}  // namespace oarlock
