#pragma once

#include "product/plan.hpp"

// Exact sums over the whole depth: bytes by bytes, or rows that are first quantized with one scale each.

namespace oarlock {

/// The most inputs whose quantized products cannot overflow 32 bits.
inline constexpr Index most_quantized_inputs = Index{1} << 17;

/// Whether a weight's integers can be summed over the whole depth before they are scaled.
inline bool has_one_plain_scale(const PackedLayout& layout) {
  return layout.storage == Storage::int8 && !kernels::is_shifted(layout) &&
         layout.scale_type == ScaleType::f32 &&
         (layout.group_size == 0 || layout.group_size >= layout.inputs);
}

/// The bytes from one staged row to the next. Without dot products, bytes are widened to 16 bits.
Index integer_row_stride(const Product& product, const Method& method);

/// Does a task on this thread.
void multiply_integers(const Product& product, const Plan& plan, const Task& task, Isa isa);

}  // namespace oarlock
