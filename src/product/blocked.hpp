#pragma once

#include "product/operands.hpp"
#include "product/rows.hpp"

namespace oarlock {

/// A product as it is computed, with what its threads share.
struct Execution {
  const Product& product;
  const Plan& plan;
  Isa isa;
  /// Asks for the columns to be walked from the last, which changes no bits.
  bool reversed = false;
  SharedRows* shared_a = nullptr;
};

/// A part of a product that one call of a kernel computes, and its operands.
class InPlaceProduct {
 public:
  /// `c` begins at the part's corner.
  InPlaceProduct(const Product& computed, const Method& method, const Part& part, const Matrix& c,
                 bool reversed)
      : kernel_(method.in_place) {
    // One by one, since an aggregate would be cleared first.
    block_.rows = part.rows;
    block_.columns = part.columns;
    block_.depth = computed.k;
    block_.a = computed.a.from(part.row, 0).data;
    block_.a_row_stride = computed.a.row_bytes();
    block_.a_step_stride = computed.a.column_bytes();
    if (computed.packed != nullptr) {
      block_.point_at(computed.packed->line(part.column, 0), computed.packed->stride);
    } else {
      point_at(block_, computed.b.from(0, part.column));
    }
    block_.c = c.data;
    block_.c_row_stride = c.row_bytes();
    block_.c_column_stride = c.column_bytes();
    block_.epilogue = computed.epilogue_from(part.column);
    block_.streams_a = method.streams_a;
    if (method.streams_a) block_.ahead = computed.next_b;
    block_.depth_block = method.depth_block;
    block_.prefetches_near = method.prefetches_near;
    block_.reversed = reversed;
  }

  kernels::Repeats once() const { return {.a = block_.a, .b = block_.b, .c = block_.c}; }
  void run(const kernels::Repeats& repeats) const { kernel_(block_, repeats); }
  void run() const { run(once()); }

 private:
  kernels::Block block_;
  kernels::BatchKernel kernel_;
};

/// One thread's loops over a member of a batch, block by block. It has its memory before it writes.
class BlockLoops {
 public:
  BlockLoops(const Execution& execution, const Product& member, Arena& arena);

  /// Sums a part into `c`, which begins at its corner, through the member's epilogue.
  void sum(const Part& part, const Matrix& c);

 private:
  Rows rows_of(const Part& piece) const;
  void add_span(const Part& part, const Part& piece, const Matrix& c);

  const Execution& execution_;
  const Product& product_;
  const Method& method_;
  const Blocks& blocks_;
  std::byte* own_a_;
  std::byte* room_;
  Rows shared_a_;
};

}  // namespace oarlock
