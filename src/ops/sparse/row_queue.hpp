#pragma once

#include <array>

#include "core/dtypes.hpp"
#include "kernels/rows.hpp"
#include "oarlock/tensor.hpp"
#include "threads/parallel.hpp"

namespace oarlock {

/// How many threads `count` scattered rows are worth. Each row costs at least a cache miss.
inline int threads_for_rows(const ContextState& context, Index count, Index row_bytes) {
  return threads_for(context, static_cast<double>(count) * static_cast<double>(row_bytes + cache_line),
                     256 << 10);
}

/// The bytes from one row to the next. A lone row's stride may be anything.
inline Index row_step(const ConstView& matrix) {
  return matrix.shape(0) > 1 ? matrix.stride(0) * bytes_of(matrix.dtype()) : 0;
}

inline bool has_contiguous_rows(const ConstView& matrix) {
  return matrix.shape(1) == 1 || matrix.stride(1) == 1;
}

/// A matrix as contiguous rows. It holds a copy if its columns are strided.
class ContiguousRows {
 public:
  explicit ContiguousRows(const ConstView& matrix) {
    if (matrix.size() > 0 && !has_contiguous_rows(matrix)) copy_ = Tensor::copy_of(matrix);
    const ConstView& rows = copy_.view() ? copy_.view() : matrix;
    data_ = rows.data();
    step_ = row_step(rows);
  }

  const void* operator[](Index row) const { return advance(data_, row * step_); }

 private:
  Tensor copy_;
  const void* data_;
  Index step_;
};

/// Collects pairs of rows, and applies an operation to them in order, in batches that let the kernel fetch
/// ahead.
class RowQueue {
 public:
  RowQueue(Isa isa, DType dtype, kernels::RowOperation operation, Index width, double alpha = 1)
      : kernel_(kernels::rows_table(isa)[dtype == DType::f64 ? 1 : 0][static_cast<std::size_t>(operation)]),
        width_(width),
        alpha_(alpha) {}

  /// Calls `pair_at(item, pair)` for each item in [begin, end), and keeps the pairs for which it returns
  /// true.
  template <class PairAt>
  void run(Index begin, Index end, PairAt&& pair_at) const {
    std::array<kernels::RowPair, 1024> pairs;
    while (begin < end) {
      Index count = 0;
      for (; begin < end && count < std::ssize(pairs); ++begin) count += pair_at(begin, pairs[count]) ? 1 : 0;
      if (count == 0) return;
      kernel_(pairs.data(), count, width_, alpha_);
    }
  }

 private:
  kernels::RowsRun kernel_;
  Index width_;
  double alpha_;
};

}  // namespace oarlock
