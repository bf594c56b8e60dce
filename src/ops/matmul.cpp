#include "oarlock/products.hpp"
#include "ops/route.hpp"

namespace oarlock {
namespace {

void check_depths(const Checks& check, const char* b_name, Index a_columns, Index b_rows) {
  if (a_columns != b_rows) {
    fail(ErrorCode::shape_mismatch, "{}: a has {} columns but {} has {} rows", check.operation(), a_columns,
         b_name, b_rows);
  }
}

/// Whether it is AᵀA or AAᵀ, with nothing added.
bool is_gram(const Product& p) {
  return p.a.data == p.b.data && p.m == p.n && p.a.dtype == p.b.dtype &&
         p.a.row_stride == p.b.column_stride && p.a.column_stride == p.b.row_stride && p.epilogue.beta == 0;
}

/// An operand of `matmul` as batch axes and a matrix. A vector lacks one of the matrix's axes.
struct Stack {
  Stack(const ConstView& view, bool has_rows, bool has_columns)
      : batch_rank(view.rank() - has_rows - has_columns) {
    if (has_rows) rows = view.shape()[batch_rank];
    if (has_columns) columns = view.shape()[view.rank() - 1];
    matrix = Matrix::of(view, rows, has_rows ? view.strides()[batch_rank] : 0, columns,
                        has_columns ? view.strides()[view.rank() - 1] : 0);
  }

  /// The stride along an axis of the result's batch, which has `result_rank` axes.
  Index batch_stride(const ConstView& view, int axis, int result_rank) const {
    const int own = axis - (result_rank - batch_rank);
    return own < 0 || view.shape()[own] == 1 ? 0 : view.strides()[own];
  }

  int batch_rank;
  Index rows = 1;
  Index columns = 1;
  Matrix matrix{};
};

/// Where the right side is shared and rows carry on evenly from one matrix to the next, makes one taller
/// product.
void fold_batch_into_rows(Product& product, Batch& batch) {
  while (batch.count() > 1) {
    const auto [a_step, b_step, c_step] = batch.inner_stride();
    const bool carries_on = product.m == 1 || (a_step == product.m * product.a.row_stride &&
                                               c_step == product.m * product.c.row_stride);
    if (b_step != 0 || !carries_on) return;
    if (product.m == 1) {
      product.a.row_stride = a_step;
      product.c.row_stride = c_step;
    }
    product.m *= batch.inner_length();
    batch = batch.outer();
  }
}

}  // namespace

void check_gemm(const Checks& check, const ConstView& a, const ConstView& b, const ConstView& c,
                const ProductOptions& options) {
  check.rank("a", a, 2);
  check.rank("b", b, 2);
  check_depths(check, "b", a.shape()[1], b.shape()[0]);
  const Index m = a.shape()[0];
  const Index n = b.shape()[1];
  if (c.rank() != 2 || c.shape()[0] != m || c.shape()[1] != n) check.shape("c", c, {m, n});
  check_operands(check, a, b, c, options);
}

void gemm(const ConstView& a, const ConstView& b, const View& c, const ProductOptions& options,
          const Context& context) {
  constexpr Checks check("gemm");
  const ProductTrace trace(check, options, context, a, b, c);
  check_gemm(check, a, b, c, options);
  Product product = product_of(a, b, c, options);
  product.is_symmetric = is_gram(product);
  multiply(check, product, {}, c.place(), context);
}

void gemv(const ConstView& a, const ConstView& x, const View& y, const ProductOptions& options,
          const Context& context) {
  constexpr Checks check("gemv");
  const ProductTrace trace(check, options, context, a, x, y);
  check.rank("a", a, 2);
  check.rank("x", x, 1);
  const Index m = a.shape()[0];
  const Index k = a.shape()[1];
  check_depths(check, "x", k, x.shape()[0]);
  if (y.rank() != 1 || y.shape()[0] != m) check.shape("y", y, {m});
  check_operands(check, a, x, y, options, {"a", "x", "y"});
  const auto column = [](const ConstView& vector) {
    return Stack(vector, /*has_rows=*/true, /*has_columns=*/false).matrix;
  };
  const Product product{.m = m,
                        .n = 1,
                        .k = k,
                        .a = Matrix::of(a),
                        .b = column(x),
                        .c = column(y),
                        .epilogue = epilogue_of(options)};
  multiply(check, product, Batch(), y.place(), context);
}

Dims matmul_shape(const Dims& a, const Dims& b) {
  if (a.size() == 0 || b.size() == 0) {
    fail(ErrorCode::shape_mismatch, "matmul: a and b have shapes {} and {} but must be at least 1-D", a, b);
  }
  check_depths(Checks("matmul"), "b", a[a.size() - 1], b[std::max(b.size() - 2, 0)]);
  Dims shape = broadcast_shapes("matmul", without_last(a, 2), without_last(b, 2));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b[b.size() - 1]);
  return shape;
}

Job checked_matmul(const Checks& check, const ConstView& a, const ConstView& b, const ConstView& c,
                   const ProductOptions& options) {
  check.shape("c", c, matmul_shape(a.shape(), b.shape()));
  check_operands(check, a, b, c, options);
  if (c.size() == 0) return {};

  const Stack left(a, a.rank() > 1, /*has_columns=*/true);
  const Stack right(b, /*has_rows=*/true, b.rank() > 1);
  const Stack result(c, a.rank() > 1, b.rank() > 1);
  Product product{.m = left.rows,
                  .n = right.columns,
                  .k = left.columns,
                  .a = left.matrix,
                  .b = right.matrix,
                  .c = result.matrix,
                  .epilogue = epilogue_of(options)};
  Batch batch;
  for (int axis = 0; axis < result.batch_rank; ++axis) {
    batch.add_inner_axis(c.shape()[axis],
                         {left.batch_stride(a, axis, result.batch_rank),
                          right.batch_stride(b, axis, result.batch_rank), c.strides()[axis]});
  }
  if (product.k > 0) fold_batch_into_rows(product, batch);
  return {product, batch};
}

void matmul(const ConstView& a, const ConstView& b, const View& c, const ProductOptions& options,
            const Context& context) {
  constexpr Checks check("matmul");
  const ProductTrace trace(check, options, context, a, b, c);
  auto [product, batch, factor] = checked_matmul(check, a, b, c, options);
  product.is_symmetric =
      is_gram(product) && batch.inner_stride()[0] == batch.inner_stride()[1] && batch.rank() == 1;
  if (c.size() != 0) multiply(check, product, batch, c.place(), context);
}

}  // namespace oarlock
