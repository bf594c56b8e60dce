// Operands of more than 2³¹ elements, whose last ones differ from the rest. It takes 11 GB of memory.

#include "core/arithmetic.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using enum DType;

constexpr Index columns = 1 << 15;
constexpr Index rows = (1 << 16) + 17;
constexpr Index count = rows * columns;

/// Ones, but for a last row of twos.
Tensor huge_matrix() {
  Tensor matrix(f32, {rows, columns});
  fill(1, matrix);
  fill(2, matrix.view().select(0, rows - 1));
  return matrix;
}

/// The last element is twice the others.
::testing::AssertionResult follows_the_rows(const ConstView& vector, double usual) {
  Values expected(rows, usual);
  expected.back() *= 2;
  return holds(vector, expected);
}

TEST(Huge, VectorOperations) {
  Tensor matrix = huge_matrix();
  const View x = matrix.view().reshape({count});
  EXPECT_EQ(asum(x), count + columns);
  EXPECT_EQ(dot(x, x), count + 3 * columns);
  EXPECT_EQ(iamax(x), count - columns);
  add(x, x, x);
  scale(2, x, x, Context({.backend = "openblas"}));  // Its integers have 32 bits.
  EXPECT_EQ(asum(x), 4 * (count + columns));
  Tensor bytes(i8, {rows, columns});
  copy(matrix, bytes);
  EXPECT_TRUE(follows_the_rows(bytes.view().select(1, columns - 1), 4));
}

TEST(Huge, Products) {
  Tensor matrix = huge_matrix();
  for (const char* backend : {"native", "openblas"}) {
    const Context context({.backend = backend});
    for (const Index width : {1, 20}) {
      Tensor y(f32, {rows, width}), z(f32, {width, columns});
      gemm(matrix, tensor_of(f32, {columns, width}, {1}), y, {}, context);
      EXPECT_TRUE(follows_the_rows(y.view().select(1, width - 1), columns)) << backend;
      gemm(tensor_of(f32, {width, rows}, {1}), matrix, z, {}, context);
      EXPECT_TRUE(holds(z, {rows + 1})) << backend;
    }
  }
  const Tensor left = Tensor::copy_of(matrix.view().slice(1, 0, 3));
  gemm(left, tensor_of(f32, {3, columns}, {1}), matrix);
  EXPECT_TRUE(follows_the_rows(matrix.view().select(1, columns - 1), 3));
  linear(left, pack(tensor_of(f32, {columns, 3}, {2})), matrix, {.beta = 1});
  EXPECT_EQ(asum(matrix), 9 * (count + columns));
}

TEST(Huge, Batches) {
  Tensor matrix = huge_matrix();
  const View stack = matrix.view().reshape({count / 16, 4, 4});
  Tensor results(f32, {count / 16});
  const View last_of_each_row = results.view().reshape({rows, columns / 16}).select(1, columns / 16 - 1);
  matmul(stack.slice(1, 3, 4), tensor_of(f32, {4, 1}, {1}), results.view().reshape({count / 16, 1, 1}));
  EXPECT_TRUE(follows_the_rows(last_of_each_row, 4));
  fill(-1, stack.select(1, 3).select(1, 2));
  linalg::det(stack.slice(1, 2, 4).slice(2, 2, 4), results);  // Of [[v, v], [-1, v]].
  EXPECT_TRUE(holds(last_of_each_row.slice(0, rows - 2, rows), {2, 6}));
}

TEST(Huge, SparseRows) {
  Tensor table = huge_matrix(), gathered(f32, {2, columns});
  const Tensor ids = tensor_of(i64, {2}, {rows - 1, rows - 1});
  add_to({rows, ids, tensor_of(f32, {2, columns}, {5})}, table);
  gather_rows(table, ids, gathered);
  EXPECT_TRUE(holds(gathered, {12}));
  EXPECT_EQ(asum(table), count + 11 * columns);
}

TEST(Huge, PackedWeights) {
  Tensor column = tensor_of(f32, {rows, 1}, {1});
  assign(column.view().select(0, rows - 1), {2});
  for (const Storage storage : {Storage::f32, Storage::bf16, Storage::int8, Storage::int4}) {
    const PackedWeight weight = pack(column.view().broadcast_to({rows, columns}), {.storage = storage});
    Tensor last(f32, {1, columns}), y(f32, {9, rows}), dx(f32, {2, columns});
    gather_rows(weight, tensor_of(i64, {1}, {rows - 1}), last);
    EXPECT_TRUE(holds(last, {2}, 1e-2));
    // Only the last input counts, so that sums are exact whatever the storage has rounded.
    Tensor x = Tensor::zeros(f32, {9, columns}), dy = Tensor::zeros(f32, {2, rows});
    fill(1, x.view().select(1, columns - 1));
    fill(1, dy.view().select(1, rows - 1));
    linear(x, weight, y);
    EXPECT_TRUE(follows_the_rows(y.view().select(0, 8), values_of(last)[0] / 2));
    linear_transposed(dy, weight, dx);
    EXPECT_TRUE(same_bits(dx.view().slice(0, 1, 2), last));
  }
}

}  // namespace
}  // namespace oarlock::test
