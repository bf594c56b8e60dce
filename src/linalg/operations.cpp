// Each operation's signature, described once, and its two public forms.

#include <utility>

#include "linalg/call.hpp"

namespace oarlock::linalg {
namespace {

using enum Call::Need;

Call square_call(const char* name, Operation operation, const char* a_name, const ConstView& a,
                 const View& status) {
  Call call(name, operation, a_name, a, status);
  call.must_be_square();
  return call;
}

Call lu_factor_call(const ConstView& a, const Options& options) {
  Call call("lu_factor", Operation::lu_factor, "a", a, options.status);
  call.declare("factors", call.dtype(), {call.rows(), call.columns()});
  call.declare("pivots", DType::i32, {call.shorter_side()});
  return call;
}

Call lu_solve_call(const ConstView& factors, const ConstView& pivots, const ConstView& b,
                   const Options& options) {
  Call call = square_call("lu_solve", Operation::lu_solve, "factors", factors, options.status);
  call.take_pivots(pivots);
  call.take_right_hand_side(b);
  call.declare_solution("x");
  return call;
}

Call lu_inv_call(const ConstView& factors, const ConstView& pivots, const Options& options) {
  Call call = square_call("lu_inv", Operation::lu_inv, "factors", factors, options.status);
  call.take_pivots(pivots);
  call.declare("inverse", call.dtype(), {call.rows(), call.rows()});
  return call;
}

Call solve_call(const ConstView& a, const ConstView& b, const Options& options) {
  Call call = square_call("solve", Operation::solve, "a", a, options.status);
  call.take_right_hand_side(b);
  call.declare_solution("x");
  return call;
}

Call inv_call(const ConstView& a, const Options& options) {
  Call call = square_call("inv", Operation::inv, "a", a, options.status);
  call.declare("inverse", call.dtype(), {call.rows(), call.rows()});
  return call;
}

Call det_call(const ConstView& a, const Options& options) {
  Call call = square_call("det", Operation::det, "a", a, options.status);
  call.declare("determinant", call.dtype(), {});
  return call;
}

Call slogdet_call(const ConstView& a, const Options& options) {
  Call call = square_call("slogdet", Operation::slogdet, "a", a, options.status);
  call.declare("sign", call.dtype(), {});
  call.declare("log_abs", real_type_of(call.dtype()), {});
  return call;
}

Call cholesky_call(const ConstView& a, const TriangleOptions& options) {
  Call call = square_call("cholesky", Operation::cholesky, "a", a, options.status);
  call.take_triangle(options.triangle);
  call.declare("factor", call.dtype(), {call.rows(), call.rows()});
  return call;
}

Call cholesky_solve_call(const ConstView& factor, const ConstView& b, const TriangleOptions& options) {
  Call call = square_call("cholesky_solve", Operation::cholesky_solve, "factor", factor, options.status);
  call.take_triangle(options.triangle);
  call.take_right_hand_side(b);
  call.declare_solution("x");
  return call;
}

Call solve_triangular_call(const ConstView& a, const ConstView& b, const TriangularSolveOptions& options) {
  Call call = square_call("solve_triangular", Operation::solve_triangular, "a", a, options.status);
  call.take_triangle(options.triangle);
  call.take_trans(options.trans);
  call.settings().unit_diagonal = options.unit_diagonal;
  call.take_right_hand_side(b);
  call.declare_solution("x");
  return call;
}

Call qr_call(const ConstView& a, const BasisOptions& options) {
  Call call("qr", Operation::qr, "a", a, options.status);
  const Index inner = options.full ? call.rows() : call.shorter_side();
  call.declare("q", call.dtype(), {call.rows(), inner}, optional);
  call.declare("r", call.dtype(), {inner, call.columns()});
  return call;
}

Call eigh_call(const ConstView& a, const TriangleOptions& options, Call::Need vectors) {
  Call call = square_call(vectors == unwanted ? "eigvalsh" : "eigh", Operation::eigh, "a", a, options.status);
  call.take_triangle(options.triangle);
  call.declare("values", real_type_of(call.dtype()), {call.rows()});
  call.declare("vectors", call.dtype(), {call.rows(), call.rows()}, vectors);
  return call;
}

Call generalized_eigh_call(const ConstView& a, const ConstView& b, const TriangleOptions& options) {
  Call call = square_call("generalized_eigh", Operation::generalized_eigh, "a", a, options.status);
  call.take_second_matrix(b);
  call.take_triangle(options.triangle);
  call.declare("values", real_type_of(call.dtype()), {call.rows()});
  call.declare("vectors", call.dtype(), {call.rows(), call.rows()}, optional);
  return call;
}

Call eig_call(const ConstView& a, const View& status, Call::Need right, Call::Need left) {
  Call call = square_call(right == unwanted ? "eigvals" : "eig", Operation::eig, "a", a, status);
  const DType complex = complex_type_of(call.dtype());
  call.declare("values", complex, {call.rows()});
  call.declare("vectors", complex, {call.rows(), call.rows()}, right);
  call.declare("left_vectors", complex, {call.rows(), call.rows()}, left);
  return call;
}

Call svd_call(const ConstView& a, bool full, const View& status, Call::Need vectors) {
  Call call(vectors == unwanted ? "svdvals" : "svd", Operation::svd, "a", a, status);
  call.declare("u", call.dtype(), {call.rows(), full ? call.rows() : call.shorter_side()}, vectors);
  call.declare("s", real_type_of(call.dtype()), {call.shorter_side()});
  call.declare("vh", call.dtype(), {full ? call.columns() : call.shorter_side(), call.columns()}, vectors);
  return call;
}

Call pinv_call(const ConstView& a, const PinvOptions& options) {
  Call call("pinv", Operation::pinv, "a", a, options.status);
  call.take_rcond(options.rcond);
  call.declare("inverse", call.dtype(), {call.columns(), call.rows()});
  return call;
}

Call lstsq_call(const ConstView& a, const ConstView& b, const LstsqOptions& options) {
  using enum LstsqDriver;
  if (options.driver > gels)
    fail(ErrorCode::invalid_argument, "lstsq: the driver must be gelsd, gelss, gelsy or gels");
  Call call("lstsq", Operation::lstsq, "a", a, options.status);
  call.take_right_hand_side(b);
  call.take_rcond(options.rcond);
  call.settings().driver = options.driver;
  const DType real = real_type_of(call.dtype());
  const bool has_residuals = call.rows() > call.columns() && options.driver != gelsy;
  const bool uses_svd = options.driver == gelsd || options.driver == gelss;
  call.declare_solution("solution");
  call.declare("residuals", real, {has_residuals ? call.right_hand_sides() : 0}, optional);
  call.declare("rank", DType::i32, options.driver == gels ? Dims{0} : Dims{}, optional);
  call.declare("singular_values", real, {uses_svd ? call.shorter_side() : 0}, optional);
  return call;
}

Call expm_call(const ConstView& a, const Options& options) {
  Call call = square_call("expm", Operation::expm, "a", a, options.status);
  call.declare("exponential", call.dtype(), {call.rows(), call.rows()});
  return call;
}

}  // namespace

Lu lu_factor(const ConstView& a, const Options& options, const Context& context) {
  auto results = lu_factor_call(a, options).run(context);
  return {std::move(results[0]), std::move(results[1])};
}
void lu_factor(const ConstView& a, const View& factors, const View& pivots, const Options& options,
               const Context& context) {
  lu_factor_call(a, options).run({factors, pivots}, context);
}

Tensor lu_solve(const ConstView& factors, const ConstView& pivots, const ConstView& b, const Options& options,
                const Context& context) {
  return std::move(lu_solve_call(factors, pivots, b, options).run(context)[0]);
}
void lu_solve(const ConstView& factors, const ConstView& pivots, const ConstView& b, const View& x,
              const Options& options, const Context& context) {
  lu_solve_call(factors, pivots, b, options).run({x}, context);
}

Tensor lu_inv(const ConstView& factors, const ConstView& pivots, const Options& options,
              const Context& context) {
  return std::move(lu_inv_call(factors, pivots, options).run(context)[0]);
}
void lu_inv(const ConstView& factors, const ConstView& pivots, const View& inverse, const Options& options,
            const Context& context) {
  lu_inv_call(factors, pivots, options).run({inverse}, context);
}

Tensor solve(const ConstView& a, const ConstView& b, const Options& options, const Context& context) {
  return std::move(solve_call(a, b, options).run(context)[0]);
}
void solve(const ConstView& a, const ConstView& b, const View& x, const Options& options,
           const Context& context) {
  solve_call(a, b, options).run({x}, context);
}

Tensor inv(const ConstView& a, const Options& options, const Context& context) {
  return std::move(inv_call(a, options).run(context)[0]);
}
void inv(const ConstView& a, const View& inverse, const Options& options, const Context& context) {
  inv_call(a, options).run({inverse}, context);
}

Tensor det(const ConstView& a, const Options& options, const Context& context) {
  return std::move(det_call(a, options).run(context)[0]);
}
void det(const ConstView& a, const View& determinant, const Options& options, const Context& context) {
  det_call(a, options).run({determinant}, context);
}

Slogdet slogdet(const ConstView& a, const Options& options, const Context& context) {
  auto results = slogdet_call(a, options).run(context);
  return {std::move(results[0]), std::move(results[1])};
}
void slogdet(const ConstView& a, const View& sign, const View& log_abs, const Options& options,
             const Context& context) {
  slogdet_call(a, options).run({sign, log_abs}, context);
}

Tensor cholesky(const ConstView& a, const TriangleOptions& options, const Context& context) {
  return std::move(cholesky_call(a, options).run(context)[0]);
}
void cholesky(const ConstView& a, const View& factor, const TriangleOptions& options,
              const Context& context) {
  cholesky_call(a, options).run({factor}, context);
}

Tensor cholesky_solve(const ConstView& factor, const ConstView& b, const TriangleOptions& options,
                      const Context& context) {
  return std::move(cholesky_solve_call(factor, b, options).run(context)[0]);
}
void cholesky_solve(const ConstView& factor, const ConstView& b, const View& x,
                    const TriangleOptions& options, const Context& context) {
  cholesky_solve_call(factor, b, options).run({x}, context);
}

Tensor solve_triangular(const ConstView& a, const ConstView& b, const TriangularSolveOptions& options,
                        const Context& context) {
  return std::move(solve_triangular_call(a, b, options).run(context)[0]);
}
void solve_triangular(const ConstView& a, const ConstView& b, const View& x,
                      const TriangularSolveOptions& options, const Context& context) {
  solve_triangular_call(a, b, options).run({x}, context);
}

Qr qr(const ConstView& a, const BasisOptions& options, const Context& context) {
  auto results = qr_call(a, options).run(context);
  return {std::move(results[0]), std::move(results[1])};
}
void qr(const ConstView& a, const View& q, const View& r, const BasisOptions& options,
        const Context& context) {
  qr_call(a, options).run({q, r}, context);
}

Eigh eigh(const ConstView& a, const TriangleOptions& options, const Context& context) {
  auto results = eigh_call(a, options, required).run(context);
  return {std::move(results[0]), std::move(results[1])};
}
void eigh(const ConstView& a, const View& values, const View& vectors, const TriangleOptions& options,
          const Context& context) {
  eigh_call(a, options, required).run({values, vectors}, context);
}

Tensor eigvalsh(const ConstView& a, const TriangleOptions& options, const Context& context) {
  return std::move(eigh_call(a, options, unwanted).run(context)[0]);
}
void eigvalsh(const ConstView& a, const View& values, const TriangleOptions& options,
              const Context& context) {
  eigh_call(a, options, unwanted).run({values}, context);
}

Eigh generalized_eigh(const ConstView& a, const ConstView& b, const TriangleOptions& options,
                      const Context& context) {
  auto results = generalized_eigh_call(a, b, options).run(context);
  return {std::move(results[0]), std::move(results[1])};
}
void generalized_eigh(const ConstView& a, const ConstView& b, const View& values, const View& vectors,
                      const TriangleOptions& options, const Context& context) {
  generalized_eigh_call(a, b, options).run({values, vectors}, context);
}

Eig eig(const ConstView& a, const EigOptions& options, const Context& context) {
  auto results = eig_call(a, options.status, optional, options.left ? optional : unwanted).run(context);
  return {std::move(results[0]), std::move(results[1]), std::move(results[2])};
}
void eig(const ConstView& a, const View& values, const View& vectors, const View& left_vectors,
         const Options& options, const Context& context) {
  eig_call(a, options.status, optional, optional).run({values, vectors, left_vectors}, context);
}

Tensor eigvals(const ConstView& a, const Options& options, const Context& context) {
  return std::move(eig_call(a, options.status, unwanted, unwanted).run(context)[0]);
}
void eigvals(const ConstView& a, const View& values, const Options& options, const Context& context) {
  eig_call(a, options.status, unwanted, unwanted).run({values}, context);
}

Svd svd(const ConstView& a, const BasisOptions& options, const Context& context) {
  auto results = svd_call(a, options.full, options.status, required).run(context);
  return {std::move(results[0]), std::move(results[1]), std::move(results[2])};
}
void svd(const ConstView& a, const View& u, const View& s, const View& vh, const BasisOptions& options,
         const Context& context) {
  svd_call(a, options.full, options.status, required).run({u, s, vh}, context);
}

Tensor svdvals(const ConstView& a, const Options& options, const Context& context) {
  return std::move(svd_call(a, false, options.status, unwanted).run(context)[1]);
}
void svdvals(const ConstView& a, const View& s, const Options& options, const Context& context) {
  svd_call(a, false, options.status, unwanted).run({View(), s}, context);
}

Tensor pinv(const ConstView& a, const PinvOptions& options, const Context& context) {
  return std::move(pinv_call(a, options).run(context)[0]);
}
void pinv(const ConstView& a, const View& inverse, const PinvOptions& options, const Context& context) {
  pinv_call(a, options).run({inverse}, context);
}

Lstsq lstsq(const ConstView& a, const ConstView& b, const LstsqOptions& options, const Context& context) {
  auto results = lstsq_call(a, b, options).run(context);
  return {std::move(results[0]), std::move(results[1]), std::move(results[2]), std::move(results[3])};
}
void lstsq(const ConstView& a, const ConstView& b, const View& solution, const View& residuals,
           const View& rank, const View& singular_values, const LstsqOptions& options,
           const Context& context) {
  lstsq_call(a, b, options).run({solution, residuals, rank, singular_values}, context);
}

Tensor expm(const ConstView& a, const Options& options, const Context& context) {
  return std::move(expm_call(a, options).run(context)[0]);
}
void expm(const ConstView& a, const View& exponential, const Options& options, const Context& context) {
  expm_call(a, options).run({exponential}, context);
}

}  // namespace oarlock::linalg
