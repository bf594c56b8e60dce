// LU, Cholesky and triangular solves of real matrices on our own kernels. Each halves its matrix until a leaf
// is left, so nearly all the work is in products. Where to halve depends on the shape alone, and no step's
// bits depend on how it is shared, so the results are the same on any number of threads.

#include <cstring>

#include "kernels/factor_kernels.hpp"
#include "linalg/cpu.hpp"
#include "linalg/engine.hpp"
#include "oarlock/products.hpp"

namespace oarlock::linalg {
namespace {

/// Halves begin on a cache line.
constexpr Index unit = kernels::lu_panel_columns;
/// Up to here a strip of the right operand stays in the L1 cache.
constexpr Index leaf_order = 96;
/// A shallower product does not repay `gemm`'s copies, unless it is deeper than a leaf and c is large.
constexpr Index deepest_in_place = 256;
constexpr Index largest_in_place = 30'000;
/// In multiply-adds, each of which is worth a byte moved.
constexpr double work_per_thread = 150'000;

View view_of(const Matrix& a) {
  return {a.data, a.dtype, {a.rows, a.columns}, {a.row_stride, a.column_stride}};
}

Index first_half(Index size) { return round_up(size / 2, unit); }

double volume(Index a, Index b, Index c) { return static_cast<double>(a * b) * static_cast<double>(c); }

class Blocks final : public Engine {
 public:
  Blocks(DType dtype, const Context& context)
      : dtype_(dtype),
        line_(cache_line / bytes_of(dtype)),
        caller_(context),
        context_(state_of(context)),
        kernels_(kernels::factor_kernels(context_.isa, dtype)) {}

  /// Padded for the kernels, with zeros. An odd number of lines spreads a column over all the cache's sets.
  Matrix matrix(Workspace& workspace, Index rows, Index columns) const override {
    const Index lines = ceil_div(columns, line_), stride = (lines | 1) * line_;
    const Index elements = checked_product("linalg", rows, stride);
    const Matrix result{workspace.take(checked_product("linalg", elements, bytes_of(dtype_))),
                        dtype_,
                        rows,
                        columns,
                        stride,
                        1};
    for (Index i = 0; columns % line_ != 0 && i < rows; ++i)
      std::memset(result.at(i, (lines - 1) * line_), 0, cache_line);
    return result;
  }

  Matrix sides(Workspace& workspace, Index rows, Index columns) const override {
    if (columns > 1) return matrix(workspace, rows, columns);
    return {workspace.take(rows * bytes_of(dtype_)), dtype_, rows, 1, 1, 0};
  }

  bool can_read(const Matrix& a) const override { return a.row_stride == 1 || a.column_stride == 1; }

  void factor_lu(Workspace& workspace, const Matrix& a, const Matrix& lu, Pivots pivots) const override {
    const Workspace::Scope scope(workspace);
    in_row_ranges(a.rows, volume(a.rows, a.columns, bytes_of(dtype_)), [&](Index first, Index rows) {
      copy(a.block(first, 0, rows, a.columns), lu.block(first, 0, rows, a.columns));
    });
    eliminate(lu, pivots, workspace.take(kernels::lu_panel_buffer(a.rows) * bytes_of(dtype_)));
  }

  bool factor_cholesky(const Matrix& a) const override {
    if (a.rows <= leaf_order) return kernels_.factor_cholesky(strided(a));
    const Index first = first_half(a.rows), second = a.rows - first;
    const Matrix top = a.first(first, first), beside = a.block(0, first, first, second),
                 rest = a.block(first, first, second, second);
    if (!factor_cholesky(top)) return false;
    solve({top.t(), /*upper=*/false}, beside);
    subtract_gram(beside, rest);
    return factor_cholesky(rest);
  }

  void swap_rows(const Matrix& x, Pivots pivots) const override {
    if (is_vector(x)) return linalg::swap_rows(x, pivots);
    in_column_ranges(x, volume(std::ssize(pivots), x.columns, 4 * bytes_of(dtype_)),
                     [&](const Matrix& part, Index) {
                       kernels_.swap_rows(strided(part), pivots.data(), std::ssize(pivots));
                     });
  }

  void solve(const Triangular& a, const Matrix& x) const override {
    const Index n = x.rows;
    if (is_vector(x)) return kernels_.substitute_vector(strided(a.a), a.upper, a.unit_diagonal, x.data);
    if (n <= leaf_order) {
      const Matrix lower = a.upper ? a.a.reversed() : a.a;
      return in_column_ranges(x, volume(n, n, x.columns) / 2, [&](const Matrix& part, Index) {
        kernels_.substitute(strided(lower), a.unit_diagonal, strided(a.upper ? part.upside_down() : part));
      });
    }
    const Index known = first_half(n), unknown = n - known;
    const Index first_known = a.upper ? unknown : 0, first_unknown = a.upper ? 0 : known;
    const Matrix solved = x.block(first_known, 0, known, x.columns),
                 rest = x.block(first_unknown, 0, unknown, x.columns);
    solve(a.block(first_known, known), solved);
    subtract_product(a.a.block(first_unknown, first_known, unknown, known), solved, rest);
    solve(a.block(first_unknown, unknown), rest);
  }

  void multiply(const Matrix& a, const Matrix& b, const Matrix& c) const override {
    run_product(a, b, c, {});
  }

  /// Items that are too few to keep the threads busy share their own steps instead.
  void for_each(Index items, double work, ItemFunction body) const override {
    const int threads = threads_for(context_, work, work_per_thread);
    parallel_for(context_, items >= threads ? threads : 1, items, body);
  }

 private:
  static bool is_vector(const Matrix& x) { return x.column_stride == 0; }

  /// Calls `body(first, count)`.
  template <class Body>
  void in_row_ranges(Index rows, double work, const Body& body) const {
    parallel_ranges(context_, threads_for(context_, work, work_per_thread), rows, 4,
                    [&](Index begin, Index end) { body(begin, end - begin); });
  }

  /// Calls `body(part, first_column)`.
  template <class Body>
  void in_column_ranges(const Matrix& x, double work, const Body& body) const {
    parallel_ranges(context_, threads_for(context_, work, work_per_thread), x.columns, 2 * line_,
                    [&](Index begin, Index end) { body(x.block(0, begin, x.rows, end - begin), begin); });
  }

  /// The padding is computed too, which is quicker than leaving it out.
  void run_product(const Matrix& a, const Matrix& b, const Matrix& c, const ProductOptions& options) const {
    const Index columns = round_up(c.columns, line_);
    gemm(view_of(a), view_of(b.first(b.rows, columns)), view_of(c.first(c.rows, columns)), options, caller_);
  }

  /// c -= a·b
  void subtract_product(const Matrix& a, const Matrix& b, const Matrix& c) const {
    if (a.columns > (c.rows * c.columns > largest_in_place ? leaf_order : deepest_in_place))
      return run_product(a, b, c, {.alpha = -1, .beta = 1});
    const double work = volume(c.rows, c.columns, a.columns);
    if (c.columns > c.rows) {
      return in_column_ranges(c, work, [&](const Matrix& part, Index first) {
        subtract_in_place(a, b.block(0, first, b.rows, part.columns), part);
      });
    }
    in_row_ranges(c.rows, work, [&](Index first, Index rows) {
      subtract_in_place(a.block(first, 0, rows, a.columns), b, c.block(first, 0, rows, c.columns));
    });
  }

  /// In pieces of a that stay in the L2 cache, and are no deeper than a leaf.
  void subtract_in_place(const Matrix& a, const Matrix& b, const Matrix& c) const {
    constexpr Index band = 256;
    const Index step = ceil_div(a.columns, ceil_div(a.columns, leaf_order));
    for (Index row = 0; row < a.rows; row += band) {
      const Index rows = std::min(band, a.rows - row);
      for (Index done = 0; done < a.columns; done += step) {
        const Index depth = std::min(step, a.columns - done);
        kernels_.subtract_product(strided(a.block(row, done, rows, depth)),
                                  strided(b.block(done, 0, depth, b.columns)),
                                  strided(c.block(row, 0, rows, c.columns)));
      }
    }
  }

  /// c -= aᵀ·a, on and above the diagonal.
  void subtract_gram(const Matrix& a, const Matrix& c) const {
    if (c.rows <= leaf_order) {
      for (Index done = 0; done < a.rows; done += leaf_order)
        kernels_.subtract_gram(strided(a.block(done, 0, std::min(leaf_order, a.rows - done), a.columns)),
                               strided(c));
      return;
    }
    const Index first = first_half(c.rows), second = c.rows - first;
    const Matrix left = a.first(a.rows, first), right = a.block(0, first, a.rows, second);
    const auto subtract_on_diagonal = [&](Index half) {
      half == 0 ? subtract_gram(left, c.first(first, first))
                : subtract_gram(right, c.block(first, first, second, second));
    };
    for_each(2, volume(a.rows, first, second), ItemFunction(subtract_on_diagonal));
    subtract_product(left.t(), right, c.block(0, first, first, second));
  }

  void eliminate(const Matrix& a, Pivots pivots, void* buffer) const {
    if (a.columns <= unit) return kernels_.factor_lu_panel(strided(a), pivots.data(), buffer);
    const Index first = std::min(first_half(a.columns), round_up(a.rows, unit)), second = a.columns - first;
    const Index steps = std::min(first, a.rows), below = a.rows - steps;
    const Matrix left = a.first(a.rows, first), right = a.block(0, first, a.rows, second);
    eliminate(left, pivots.first(steps), buffer);
    swap_rows(right, pivots.first(steps));
    solve({left.first(steps, steps), /*upper=*/false, /*unit_diagonal=*/true}, right.first(steps, second));
    if (below == 0) return;
    const Matrix multipliers = left.block(steps, 0, below, first),
                 rest = right.block(steps, 0, below, second);
    subtract_product(multipliers, right.first(steps, second), rest);
    const Pivots later = pivots.subspan(steps);
    eliminate(rest, later, buffer);
    swap_rows(multipliers, later);
    for (std::int32_t& pivot : later) pivot += static_cast<std::int32_t>(steps);
  }

  DType dtype_;
  Index line_;
  const Context& caller_;
  const ContextState& context_;
  const kernels::FactorKernels& kernels_;
};

}  // namespace

bool fits_blocks(const Problem& problem) {
  return is_f32_or_f64(problem.a().dtype) && system_algorithm(problem.operation) != nullptr;
}

void run_in_blocks(Batch& batch, const Context& caller) {
  const ContextState& context = state_of(caller);
  const Blocks engine(batch.problem().a().dtype, caller);
  SystemAlgorithm* algorithm = system_algorithm(batch.problem().operation);
  const Index families = batch.count() / batch.family_size();
  const int threads =
      threads_for(context, work_of_a_family(batch) * static_cast<double>(families), work_per_thread);
  parallel_ranges(context, families >= threads ? threads : 1, families, 1, [&](Index begin, Index end) {
    for_each_family(batch, begin, end, [&](Workspace& workspace, const Family& family) {
      return algorithm(engine, workspace, family);
    });
  });
}

}  // namespace oarlock::linalg
