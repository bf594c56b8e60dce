#include "product/rows.hpp"

#include <algorithm>
#include <thread>

namespace oarlock {
namespace {

Index staged_bytes(const Product& computed, const Method& method, Index inputs) {
  const kernels::Stager& stager = method.scheme->stager;
  return stager.bytes != nullptr ? stager.bytes(inputs) : inputs * bytes_of(computed.sums());
}

DType widened(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

Storage storage_of_b(const Product& computed) {
  return computed.packed != nullptr ? computed.packed->layout.storage : Storage::as_given;
}

void stage_contiguous_rows(const BlockStaging& how, const Matrix& from, Index rows, Index depth, Rows to) {
  for (Index step = 0; step < depth; step += how.block, to = to.from(0, 1)) {
    how.stager.stage({.from = from.from(0, step).data,
                      .from_stride = from.row_bytes(),
                      .rows = rows,
                      .inputs = std::min(how.block, depth - step),
                      .storage = how.storage,
                      .to = to.data,
                      .to_stride = to.stride,
                      .to_chunk_stride = to.step_stride});
  }
}

}  // namespace

Index staged_row_bytes(const Product& computed, const Method& method, Index depth) {
  if (const Index chunk = method.scheme->stager.chunk; chunk != 0)
    return ceil_div(depth, chunk) * staged_bytes(computed, method, chunk);
  const Index before_last = depth <= method.depth_block ? 0 : (depth - 1) / method.depth_block;
  const Index first_bytes =
      before_last == 0 ? 0 : before_last * staged_bytes(computed, method, method.depth_block);
  return padded_bytes(first_bytes + staged_bytes(computed, method, depth - before_last * method.depth_block));
}

Rows staged_rows(const Product& computed, const Method& method, Index rows, Index depth, std::byte* memory) {
  if (const Index chunk = method.scheme->stager.chunk; chunk != 0) {
    const Index bytes = staged_bytes(computed, method, chunk);
    return {.data = memory, .stride = bytes, .step_stride = rows * bytes};
  }
  return {.data = memory,
          .stride = staged_row_bytes(computed, method, depth),
          .block_stride = staged_bytes(computed, method, method.depth_block),
          .step_stride = bytes_of(computed.sums())};
}

void stage_blocks(const BlockStaging& how, const Matrix& from, Index rows, Index depth, const Rows& to,
                  Isa isa) {
  const DType dtype = widened(from.dtype);
  if (from.dtype == dtype && from.column_stride == 1)
    return stage_contiguous_rows(how, from, rows, depth, to);

  const Index band = std::min(rows, tuning::transposed_staging_rows);
  Arena arena;
  const Matrix contiguous = padded_matrix(arena, dtype, band, depth);
  for (Index row = 0; row < rows; row += band) {
    const Index count = std::min(band, rows - row);
    copy_matrix(isa, from.from(row, 0), contiguous, count, depth);
    stage_contiguous_rows(how, contiguous, count, depth, to.from(row, 0));
  }
}

void stage_rows(const Product& computed, const Method& method, const Part& part, const Rows& to, Isa isa) {
  if (computed.a_rows != nullptr) {
    Product one = computed;
    one.a_rows = nullptr;
    for (Index row = 0; row < part.rows; ++row) {
      one.a = computed.a.moved(computed.a_rows[part.row + row]);
      stage_rows(one, method, {.rows = 1, .step = part.step, .depth = part.depth}, to.from(row, 0), isa);
    }
    return;
  }
  const Matrix a = computed.a.from(part.row, part.step);
  const kernels::Stager& stager = method.scheme->stager;
  if (stager.stage == nullptr)
    return copy_matrix(isa, a, Matrix::by_rows(to.data, widened(a.dtype), to.stride), part.rows, part.depth);
  stage_blocks({.stager = stager, .block = method.depth_block, .storage = storage_of_b(computed)}, a,
               part.rows, part.depth, to, isa);
}

SharedRows::SharedRows(const Product& computed, const Method& method, Isa isa, Arena& arena)
    : product_(computed),
      method_(method),
      rows_(staged_rows(computed, method, computed.m, computed.k,
                        arena.take(computed.m * staged_row_bytes(computed, method, computed.k)))),
      isa_(isa),
      band_(round_up(ceil_div(tuning::elements_per_staging, computed.k),
                     computed.a.column_stride == 1 ? 1 : tuning::transposed_staging_rows)) {
  if (band_ >= computed.m) ready();
}

bool SharedRows::serves(const Product& computed, const Method& method) const {
  return computed.a.data == product_.a.data && computed.a_rows == product_.a_rows &&
         computed.m == product_.m &&
         (method.scheme->stager.chunk == 0 || storage_of_b(computed) == storage_of_b(product_)) &&
         method.scheme->stager.stage == method_.scheme->stager.stage &&
         method.depth_block == method_.depth_block;
}

Rows SharedRows::ready() {
  while (done_.load(std::memory_order_acquire) < product_.m) {
    const bool has_more = taken_.load(std::memory_order_relaxed) < product_.m;
    const Index row = has_more ? taken_.fetch_add(band_, std::memory_order_relaxed) : product_.m;
    if (row >= product_.m) {
      std::this_thread::yield();
      continue;
    }
    const Index rows = std::min(band_, product_.m - row);
    try {
      stage_rows(product_, method_, {.row = row, .rows = rows, .depth = product_.k}, rows_.from(row, 0),
                 isa_);
    } catch (...) {
      done_.fetch_add(rows,
                      std::memory_order_release);  // The call fails, but the others must not wait for ever.
      throw;
    }
    done_.fetch_add(rows, std::memory_order_release);
  }
  return rows_;
}

}  // namespace oarlock
