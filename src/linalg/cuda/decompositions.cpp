#include "linalg/cuda/decompositions.hpp"

#include "core/text.hpp"
#include "linalg/cuda/solver.hpp"

namespace oarlock::cuda {
namespace {

using linalg::Operation;
using linalg::Status;

constexpr Transpose plain = Transpose::no;
constexpr Transpose adjoint = Transpose::conjugate;

/// Copies `from`, or its conjugate transpose.
void arrange(const Solver& solver, const Matrices& from, Transpose op, const Matrices& to,
             Arrangement::Part part = Arrangement::whole) {
  solver.arrange(op == plain ? from : from.t(), to, {.part = part, .conjugate = op == adjoint});
}

/// Calls `call(part, first)`, where `part(dense)` is as much of a batch as the Jacobi routines take.
template <class Call>
void in_parts(const Dense& a, const Call& call) {
  for (Index done = 0; done < a.count; done += most_for_jacobi) {
    const auto first = static_cast<int>(done);
    call([&](const Dense& whole) { return whole.members(first, most_for_jacobi); }, first);
  }
}

// LU

struct Lu {
  Dense factors;
  Matrices pivots;
};

Lu factor(Solver& solver) {
  const Dense a = solver.copy_of(solver.input(0));
  const Dense pivots = solver.dense(DType::i32, std::min(a.rows, a.columns), 1);
  // NaN passes through, but around the library, whose choice of pivots it could upset.
  std::int32_t* has_nan = solver.marks();
  solver.for_elements(a, MarkMatrices{a, MarkMatrices::nan, has_nan, 1});
  solver.for_elements(a, Overwrite{a, Overwrite::identity, has_nan});
  solver->getrf(a, pivots, solver.marks());
  solver.for_elements(a, Overwrite{a, Overwrite::nan, has_nan});
  solver.for_elements(pivots, CountPivotsFromZero{pivots, a.rows});
  return {a, pivots};
}

Lu given_factors(Solver& solver) {
  const Matrices pivots = solver.input(1);
  const Index n = pivots.rows;
  const auto bad = solver.stream().find_lowest(element_count(solver.problem().batch) * n, [&](Index* slot) {
    return FindBadPivot{pivots, slot};
  });
  if (bad) {
    const std::int32_t pivot = solver.stream().read(solver.copy_of(pivots).matrix<std::int32_t>(0) + *bad);
    fail(ErrorCode::out_of_range, "{}: pivot {} of matrix {} is {} but must be from {} to {}",
         solver.problem().name, *bad % n, *bad / n, pivot, *bad % n, n - 1);
  }
  return {solver.copy_of(solver.input(0)), pivots};
}

void substitute(Solver& solver, const Lu& lu, const Dense& x) {
  solver.require_regular(lu.factors);
  solver.for_matrices(SwapRows{x, lu.pivots}, x.columns);
  solver.trsm(lu.factors, {.upper = false, .unit_diagonal = true}, x);
  solver.trsm(lu.factors, {.upper = true}, x);
  solver.arrange(x, solver.output(0));
}

void invert(Solver& solver, const Lu& lu) {
  const Dense x = solver.dense(lu.factors.rows, lu.factors.rows);
  solver.set_identity(x);
  substitute(solver, lu, x);
}

void lu_factor(Solver& solver) {
  const Lu lu = factor(solver);
  solver.arrange(lu.factors, solver.output(0));
  solver.arrange(lu.pivots, solver.output(1));
}

void determinant(Solver& solver) {
  const Lu lu = factor(solver);
  solver.for_matrices(
      MultiplyPivots{Matrices(lu.factors).diagonal(), lu.pivots, solver.output(0), solver.output(1)});
}

// Triangles. An upper one is conjugated and transposed on its way in and out, so the libraries see lower
// ones.

Transpose to_lower(const Solver& solver) { return solver.problem().settings.upper ? adjoint : plain; }

Dense lower_triangle(Solver& solver, bool is_hermitian) {
  const Matrices a = solver.input(0);
  const linalg::Settings& settings = solver.problem().settings;
  return solver.copy_of(settings.upper ? a.t() : a,
                        {Arrangement::lower, settings.upper != settings.conjugate, is_hermitian});
}

void cholesky(Solver& solver) {
  const Dense a = lower_triangle(solver, true);
  solver.require_finite(a);
  solver.require_success(Status::not_positive_definite, [&](std::int32_t* info) { solver->potrf(a, info); });
  solver.fail_if(MarkMatrices::not_finite, Matrices(a).diagonal(), Status::not_positive_definite);
  const Transpose op = to_lower(solver);
  arrange(solver, a, op, solver.output(0), op == plain ? Arrangement::lower : Arrangement::upper);
}

void cholesky_solve(Solver& solver) {
  const Dense factor = lower_triangle(solver, false), x = solver.copy_of(solver.input(1));
  solver.require_regular(factor);
  solver.trsm(factor, {.upper = false}, x);
  solver.trsm(factor, {.upper = false, .transpose = adjoint}, x);
  solver.arrange(x, solver.output(0));
}

void solve_triangular(Solver& solver) {
  const Dense a = lower_triangle(solver, false), x = solver.copy_of(solver.input(1));
  const bool unit_diagonal = solver.problem().settings.unit_diagonal;
  if (!unit_diagonal) solver.require_regular(a);
  solver.trsm(a, {.upper = false, .transpose = to_lower(solver), .unit_diagonal = unit_diagonal}, x);
  solver.arrange(x, solver.output(0));
}

void eigh(Solver& solver) {
  const Dense a = lower_triangle(solver, true), values = solver.reals(a.rows);
  solver.require_finite(a);
  solver.require_success(Status::not_converged, [&](std::int32_t* info) {
    in_parts(a, [&](auto part, int first) {
      solver->syev(part(a), part(values), solver.output(1).rows > 0, info + first);
    });
  });
  solver.arrange(values, solver.output(0));
  solver.arrange(a, solver.output(1));
}

// QR

/// cuBLAS's batched routine squares elements as they are, which may overflow or underflow. Scaling a column
/// changes only that column of r.
void factor_by_reflections(Solver& solver, const Dense& a, const Dense& taus) {
  if (std::max(a.rows, a.columns) > largest_for_batched) return solver->geqrf(a, taus);
  const Dense factors = solver.reals(a.columns);
  solver.for_elements(factors, ScaleColumns{a, factors, ScaleColumns::down});
  solver->geqrf(a, taus);
  solver.for_elements(factors, ScaleColumns{a, factors, ScaleColumns::back});
}

/// Factors op(a), writes r, and returns the first `q_columns` of q.
Dense orthogonalize(Solver& solver, Transpose op, Index q_columns, const Matrices& r) {
  const Matrices source = solver.input(0);
  const Index m = op == plain ? source.rows : source.columns, n = source.size() / m;
  const Dense room = solver.dense(m, std::max(n, q_columns)), a = room.first_columns(n);
  const Dense taus = solver.dense(std::min(m, n), 1), q = room.first_columns(q_columns);
  arrange(solver, source, op, room);
  solver.require_finite(a);
  factor_by_reflections(solver, a, taus);
  solver.arrange(a, r, {.part = Arrangement::upper});
  if (q_columns > 0) solver->orgqr(q, taus);
  return q;
}

void qr(Solver& solver) {
  solver.arrange(orthogonalize(solver, plain, solver.output(0).columns, solver.output(1)), solver.output(0));
}

// SVD

/// a = u·diag(values)·vᴴ
struct Svd {
  Dense u;
  Dense values;
  Dense v;
};

enum class Vectors { none, thin, full };

Svd singular_factors(Solver& solver, Vectors vectors) {
  // gesvd takes no wide matrix. The conjugate transpose has the same factors, with u and v swapped.
  const Matrices source = solver.input(0);
  const bool is_wide = source.columns > source.rows;
  const Index m = std::max(source.rows, source.columns), n = std::min(source.rows, source.columns);
  const Dense a = solver.dense(m, n), values = solver.reals(n),
              v = solver.dense(n, vectors == Vectors::none && m > largest_for_jacobi ? 0 : n);
  arrange(solver, source, is_wide ? adjoint : plain, a);
  solver.require_finite(a);

  const Index u_columns = vectors == Vectors::none ? 0 : vectors == Vectors::thin ? n : m;
  Dense u = solver.dense(m, m <= largest_for_jacobi ? m : u_columns);
  solver.require_success(Status::not_converged, [&](std::int32_t* info) {
    if (m <= largest_for_jacobi) {
      return in_parts(a, [&](auto part, int first) {
        solver->gesvdj(part(a), part(values), part(u), part(v), vectors != Vectors::none, info + first);
      });
    }
    const Dense vh = solver.dense(n, v.columns);
    solver->gesvd(a, values, u, vh, info);
    arrange(solver, vh, adjoint, v);
  });
  u = u.first_columns(u_columns);
  return is_wide ? Svd{v, values, u} : Svd{u, values, v};
}

void svd(Solver& solver) {
  const Matrices u = solver.output(0), vh = solver.output(2);
  const Svd factors = singular_factors(solver, u.rows == 0            ? Vectors::none
                                               : u.columns == vh.rows ? Vectors::thin
                                                                      : Vectors::full);
  solver.arrange(factors.u, u);
  solver.arrange(factors.values, solver.output(1));
  arrange(solver, factors.v, adjoint, vh);
}

/// Factors whose v·uᴴ is the pseudo-inverse.
Svd inverse_factors(Solver& solver, const Matrices& rank) {
  const Svd factors = singular_factors(solver, Vectors::thin);
  solver.for_elements(
      factors.u, DivideBySingularValues{factors.u, factors.values, solver.problem().settings.rcond, rank});
  return factors;
}

void pinv(Solver& solver) {
  const Svd factors = inverse_factors(solver, {});
  const Dense inverse = solver.dense(factors.v.rows, factors.u.rows);
  solver.gemm(factors.v, plain, factors.u, adjoint, inverse);
  solver.arrange(inverse, solver.output(0));
}

// Least squares

void solve_by_svd(Solver& solver, const Dense& b, const Dense& x) {
  const Svd factors = inverse_factors(solver, solver.output(2));
  const Dense coordinates = solver.dense(factors.values.rows, b.columns);
  solver.gemm(factors.u, adjoint, b, plain, coordinates);
  solver.gemm(factors.v, plain, coordinates, plain, x);
  solver.arrange(factors.values, solver.output(3));
}

void solve_by_qr(Solver& solver, const Dense& b, const Dense& x) {
  const bool is_wide = x.rows > b.rows;
  const Index k = std::min(x.rows, b.rows);
  const Dense r = solver.dense(k, k), q = orthogonalize(solver, is_wide ? adjoint : plain, k, r);
  solver.require_regular(r, solver.problem().settings.rcond);
  if (is_wide) {
    solver.trsm(r, {.upper = true, .transpose = adjoint}, b);
    solver.gemm(q, plain, b, plain, x);
  } else {
    solver.gemm(q, adjoint, b, plain, x);
    solver.trsm(r, {.upper = true}, x);
  }
}

void lstsq(Solver& solver) {
  const Dense b = solver.copy_of(solver.input(1)), x = solver.dense(solver.input(0).columns, b.columns);
  solver.require_finite(b);
  (solver.problem().settings.driver == linalg::LstsqDriver::gels ? solve_by_qr : solve_by_svd)(solver, b, x);
  solver.arrange(x, solver.output(0));
  if (const Matrices residuals = solver.output(1); residuals.rows > 0) {
    solver.gemm(solver.copy_of(solver.input(0)), plain, x, plain, b, -1, 1);
    solver.for_elements(residuals, SumSquares{b, residuals});
  }
}

/// What is left to say about a matrix with no elements.
void solve_empty(Solver& solver) {
  const Operation operation = solver.problem().operation;
  for (int index = 0; index < linalg::max_outputs; ++index) {
    const Matrices output = solver.output(index);
    const bool is_determinant =
        index == 0 && (operation == Operation::det || operation == Operation::slogdet);
    if (operation == Operation::qr || operation == Operation::svd || is_determinant) {
      solver.set_identity(output);
    } else if (operation == Operation::lstsq && index == 1) {
      solver.for_elements(output, SumSquares{solver.input(1), output});
    } else {
      solver.arrange({}, output);
    }
  }
}

void run(Solver& solver) {
  if (solver.problem().a().is_empty()) return solve_empty(solver);
  switch (solver.problem().operation) {
    case Operation::lu_factor: return lu_factor(solver);
    case Operation::lu_solve:
      return substitute(solver, given_factors(solver), solver.copy_of(solver.input(2)));
    case Operation::lu_inv: return invert(solver, given_factors(solver));
    case Operation::solve: return substitute(solver, factor(solver), solver.copy_of(solver.input(1)));
    case Operation::inv: return invert(solver, factor(solver));
    case Operation::det:
    case Operation::slogdet: return determinant(solver);
    case Operation::cholesky: return cholesky(solver);
    case Operation::cholesky_solve: return cholesky_solve(solver);
    case Operation::solve_triangular: return solve_triangular(solver);
    case Operation::qr: return qr(solver);
    case Operation::eigh: return eigh(solver);
    case Operation::svd: return svd(solver);
    case Operation::pinv: return pinv(solver);
    case Operation::lstsq: return lstsq(solver);
    case Operation::generalized_eigh:
    case Operation::eig:
    case Operation::expm: break;
  }
}

}  // namespace

std::optional<linalg::Failure> decompose(const linalg::Problem& problem, const ContextState& context) {
  const Operation operation = problem.operation;
  if (operation == Operation::generalized_eigh || operation == Operation::eig || operation == Operation::expm)
    fail(ErrorCode::unsupported, "{}: not supported on {}", problem.name, problem.place);
  Solver solver(problem, context);
  run(solver);
  return solver.finish();
}

}  // namespace oarlock::cuda
