// All that rests on LU, Cholesky and triangular solves, written once for either engine.

#include <numeric>

#include "kernels/determinant.hpp"
#include "linalg/engine.hpp"

namespace oarlock::linalg {
namespace {

/// A zero on the diagonal, unless a NaN there shows that the input had one, which passes through.
bool is_singular(const Matrix& triangle) {
  return has_zero(triangle.diagonal()) && !has_nan(triangle.diagonal());
}

Matrix readable(const Engine& engine, Workspace& workspace, const Matrix& a) {
  if (engine.can_read(a)) return a;
  const Matrix result = engine.matrix(workspace, a.rows, a.columns);
  copy(a, result);
  return result;
}

/// Calls `body(first, count)` on bands that cover [0, size), which take `work` multiply-adds in all.
template <class Body>
void in_bands(const Engine& engine, Index size, Index band, double work, const Body& body) {
  const auto run = [&](Index index) { body(index * band, std::min(band, size - index * band)); };
  engine.for_each(ceil_div(size, band), work, ItemFunction(run));
}

/// Moving a byte is worth a multiply-add.
double work_to_move(const Matrix& a) { return static_cast<double>(a.rows * a.columns * bytes_of(a.dtype)); }

Matrix as_matrix(Pivots pivots) { return {pivots.data(), DType::i32, std::ssize(pivots), 1, 1, 0}; }

Pivots new_pivots(Workspace& workspace, Index count) {
  return {workspace.array<std::int32_t>(count), static_cast<std::size_t>(count)};
}

struct Factors {
  Matrix lu;
  Pivots pivots;

  Triangular lower() const { return {lu, /*upper=*/false, /*unit_diagonal=*/true}; }
  Triangular upper() const { return {lu, /*upper=*/true}; }
};

Factors factor(const Engine& engine, Workspace& workspace, const Family& family) {
  const Matrix& a = family.input(0);
  const Factors result{engine.matrix(workspace, a.rows, a.columns), new_pivots(workspace, a.shorter_side())};
  engine.factor_lu(workspace, a, result.lu, result.pivots);
  return result;
}

Factors given_factors(const Engine& engine, Workspace& workspace, const Family& family) {
  const Factors result{readable(engine, workspace, family.input(0)),
                       new_pivots(workspace, family.input(1).rows)};
  copy(family.input(1), as_matrix(result.pivots));
  return result;
}

/// Calls `substitute(x)` on all the family's right-hand sides, side by side in parts that suit the caches.
template <class Substitute>
Status solve_sides(const Engine& engine, const Family& family, const Substitute& substitute) {
  const Index order = family.input(0).rows, width = std::max<Index>(256, round_up(order, 256));
  if (family.output(0).is_empty()) return Status::ok;
  const auto solve_part = [&](Index index) {
    const Sides sides = family.part(width, index);
    Workspace workspace;
    const Matrix x = engine.sides(workspace, order, sides.width());
    sides.gather(x);
    substitute(x);
    sides.scatter(x);
  };
  const Index parts = family.parts(width);
  engine.for_each(parts, static_cast<double>(parts * width) * static_cast<double>(order * (order + 16)),
                  ItemFunction(solve_part));
  return Status::ok;
}

using FactorSource = Factors(const Engine&, Workspace&, const Family&);

template <FactorSource factors_of>
Status solve(const Engine& engine, Workspace& workspace, const Family& family) {
  const Factors factors = factors_of(engine, workspace, family);
  if (is_singular(factors.lu)) return Status::singular;
  return solve_sides(engine, family, [&](const Matrix& x) {
    engine.swap_rows(x, factors.pivots);
    engine.solve(factors.lower(), x);
    engine.solve(factors.upper(), x);
  });
}

/// Solves for the identity, whose zeros L keeps, and permutes the columns last.
template <FactorSource factors_of>
Status invert(const Engine& engine, Workspace& workspace, const Family& family) {
  const Factors factors = factors_of(engine, workspace, family);
  if (is_singular(factors.lu)) return Status::singular;
  const Index n = factors.lu.rows;
  const Pivots targets = new_pivots(workspace, n), sources = new_pivots(workspace, n);
  std::iota(targets.begin(), targets.end(), 0);
  for (Index i = 0; i < n; ++i) std::swap(targets[i], targets[factors.pivots[i]]);
  for (std::int32_t i = 0; i < n; ++i) sources[targets[i]] = i;

  const Matrix x = engine.matrix(workspace, n, n);
  const double work = static_cast<double>(n * n) * static_cast<double>(n) / 2;
  // Thin bands skip more of the zeros, and wide ones read the factors less often.
  in_bands(engine, n, std::min<Index>(round_up(ceil_div(n, 8), 64), 256), work / 3,
           [&](Index first, Index columns) {
             const Matrix below = x.block(first, first, n - first, columns);
             fill(x.block(0, first, n, columns), 0);
             fill(below.diagonal(), 1);
             engine.solve(factors.lower().block(first, n - first), below);
           });
  in_bands(engine, n, std::min<Index>(round_up(ceil_div(n, 2), 64), 512), work,
           [&](Index first, Index columns) { engine.solve(factors.upper(), x.block(0, first, n, columns)); });
  in_bands(engine, n, 64, 2 * work_to_move(x), [&](Index first, Index rows) {
    gather_columns(x.block(first, 0, rows, n), sources.data(), family.output(0).block(first, 0, rows, n));
  });
  return Status::ok;
}

Status lu_factor(const Engine& engine, Workspace& workspace, const Family& family) {
  const Factors factors = factor(engine, workspace, family);
  const Matrix& lu = factors.lu;
  in_bands(engine, lu.rows, 64, work_to_move(lu), [&](Index first, Index rows) {
    copy(lu.block(first, 0, rows, lu.columns), family.output(0).block(first, 0, rows, lu.columns));
  });
  copy(as_matrix(factors.pivots), family.output(1));
  return Status::ok;
}

/// With a second output, the sign and the logarithm.
Status determinant(const Engine& engine, Workspace& workspace, const Family& family) {
  const Factors factors = factor(engine, workspace, family);
  const auto deliver = [&](auto product, auto part_of) {
    for (Index i = 0; i < factors.lu.rows; ++i)
      product.multiply(part_of(factors.pivots[i] == i ? get(factors.lu, i, i) : -get(factors.lu, i, i)));
    if (family.output(1).is_empty()) return set(family.output(0), 0, 0, product.value());
    set(family.output(0), 0, 0, product.sign());
    set(family.output(1), 0, 0, product.log_abs());
  };
  if (is_complex(factors.lu.dtype)) {
    deliver(kernels::PivotProduct<Number>(), [](Number x) { return x; });
  } else {
    deliver(kernels::PivotProduct<double>(), [](Number x) { return x.real(); });
  }
  return Status::ok;
}

/// The transpose of a lower factor is the upper factor of the transpose.
Status cholesky(const Engine& engine, Workspace& workspace, const Family& family) {
  const auto as_upper = [&](const Matrix& a) { return family.settings().upper ? a : a.t(); };
  const Matrix a = as_upper(family.input(0)), factor = engine.matrix(workspace, a.rows, a.rows);
  const Status status = factor_positive_definite(engine, a, factor);
  if (status != Status::ok) return status;
  in_bands(engine, a.rows, triangle_band, work_to_move(a), [&](Index first, Index) {
    copy_triangle_band(factor, /*upper=*/true, as_upper(family.output(0)), first);
  });
  return Status::ok;
}

Status cholesky_solve(const Engine& engine, Workspace& workspace, const Family& family) {
  if (is_singular(family.input(0))) return Status::singular;
  const Triangular given{readable(engine, workspace, family.input(0)), family.settings().upper};
  const Triangular lower = given.upper ? given.h() : given;
  return solve_sides(engine, family, [&](const Matrix& x) {
    engine.solve(lower, x);
    engine.solve(lower.h(), x);
  });
}

Status solve_triangular(const Engine& engine, Workspace& workspace, const Family& family) {
  const Settings& settings = family.settings();
  if (!settings.unit_diagonal && is_singular(family.input(0))) return Status::singular;
  const Triangular a{readable(engine, workspace, family.input(0)), settings.upper, settings.unit_diagonal,
                     settings.conjugate};
  return solve_sides(engine, family, [&](const Matrix& x) { engine.solve(a, x); });
}

}  // namespace

Status factor_positive_definite(const Engine& engine, const Matrix& a, const Matrix& factor) {
  in_bands(engine, a.rows, triangle_band, work_to_move(a),
           [&](Index first, Index) { copy_upper_band(a, factor, first); });
  if (engine.factor_cholesky(factor)) return Status::ok;
  copy_triangle(a, /*upper=*/true, factor);
  return is_finite(factor) ? Status::not_positive_definite : Status::not_finite;
}

SystemAlgorithm* system_algorithm(Operation operation) {
  switch (operation) {
    case Operation::lu_factor: return lu_factor;
    case Operation::lu_solve: return solve<given_factors>;
    case Operation::lu_inv: return invert<given_factors>;
    case Operation::solve: return solve<factor>;
    case Operation::inv: return invert<factor>;
    case Operation::det:
    case Operation::slogdet: return determinant;
    case Operation::cholesky: return cholesky;
    case Operation::cholesky_solve: return cholesky_solve;
    case Operation::solve_triangular: return solve_triangular;
    case Operation::expm: return exponential;
    case Operation::qr:
    case Operation::eigh:
    case Operation::generalized_eigh:
    case Operation::eig:
    case Operation::svd:
    case Operation::pinv:
    case Operation::lstsq: break;
  }
  return nullptr;
}

}  // namespace oarlock::linalg
