#pragma once

#include <algorithm>
#include <atomic>
#include <thread>

#include "product/left_operand.hpp"

namespace oarlock {

/// The one staged copy of a that all threads read. They fill it between them, within the waking that
/// multiplies.
class SharedRows {
 public:
  static Index bytes(const Product& computed, const Method& method) {
    return computed.m * staged_row_stride(computed, method, computed.k);
  }

  SharedRows(const Product& computed, const Method& method, std::byte* memory, Isa isa)
      : product_(computed),
        method_(method),
        rows_{memory, staged_row_stride(computed, method, computed.k)},
        isa_(isa),
        band_(round_up(ceil_div(tuning::elements_per_staging, computed.k),
                       computed.a.column_stride == 1 ? 1 : tuning::transposed_staging_rows)) {
    if (band_ >= computed.m) ready();
  }

  /// Stages the bands that no thread has taken, and waits for the rest. Those are in the hands of running
  /// threads, so this ends on any executor.
  StagedRows ready() {
    while (done_.load(std::memory_order_acquire) < product_.m) {
      if (taken_.load(std::memory_order_relaxed) < product_.m) {
        stage(taken_.fetch_add(band_, std::memory_order_relaxed));
      } else {
        std::this_thread::yield();
      }
    }
    return rows_;
  }

 private:
  void stage(Index row) {
    if (row >= product_.m) return;
    const Index rows = std::min(band_, product_.m - row);
    try {
      stage_rows(product_, method_, {row, rows, 0, 0, 0, product_.k},
                 {rows_.data + row * rows_.stride, rows_.stride}, isa_);
    } catch (...) {
      done_.fetch_add(rows,
                      std::memory_order_release);  // The call fails, but the others must not wait for ever.
      throw;
    }
    done_.fetch_add(rows, std::memory_order_release);
  }

  const Product& product_;
  const Method& method_;
  StagedRows rows_;
  Isa isa_;
  Index band_;
  std::atomic<Index> taken_ = 0;
  std::atomic<Index> done_ = 0;
};

}  // namespace oarlock
