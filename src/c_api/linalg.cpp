#include "oarlock/linalg.hpp"
#include "c_api/arguments.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

static_assert(OARLOCK_MATRIX_NOT_CONVERGED == static_cast<int>(linalg::Status::not_converged) &&
              OARLOCK_GELS == static_cast<int>(linalg::LstsqDriver::gels));

/// The fields that these C++ options have.
template <class Options = linalg::Options>
Options linalg_options(const Arguments& take, const oarlock_linalg_options* theirs) {
  const oarlock_linalg_options read = take.options(theirs, OARLOCK_LINALG_OPTIONS_INIT);
  Options options;
  options.status = take.optional_output("status", read.status);
  if constexpr (requires { options.triangle; })
    options.triangle = take.choice("triangle", read.triangle, linalg::Triangle::upper);
  if constexpr (requires { options.trans; }) {
    options.trans = take.choice("trans", read.trans, linalg::Trans::conjugate_transpose);
    options.unit_diagonal = read.unit_diagonal != 0;
  } else if (read.trans != OARLOCK_TRANS_NONE || read.unit_diagonal != 0) {
    fail(ErrorCode::invalid_argument, "{}: only solve_triangular takes trans and unit_diagonal",
         take.operation());
  }
  if constexpr (requires { options.full; }) options.full = read.full != 0;
  if constexpr (requires { options.rcond; })
    options.rcond = read.rcond == -1 ? std::nullopt : std::optional(read.rcond);
  if constexpr (requires { options.driver; })
    options.driver = take.choice("driver", read.driver, linalg::LstsqDriver::gels);
  return options;
}

}  // namespace

oarlock_status oarlock_lu_factor(const oarlock_view* a, const oarlock_view* factors,
                                 const oarlock_view* pivots, const oarlock_linalg_options* options,
                                 const oarlock_context* context) {
  return guarded("lu_factor", [&](const Arguments& take) {
    linalg::lu_factor(take.view("a", a), take.output("factors", factors), take.output("pivots", pivots),
                      linalg_options(take, options), on(context));
  });
}

oarlock_status oarlock_lu_solve(const oarlock_view* factors, const oarlock_view* pivots,
                                const oarlock_view* b, const oarlock_view* x,
                                const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("lu_solve", [&](const Arguments& take) {
    linalg::lu_solve(take.view("factors", factors), take.view("pivots", pivots), take.view("b", b),
                     take.output("x", x), linalg_options(take, options), on(context));
  });
}

oarlock_status oarlock_lu_inv(const oarlock_view* factors, const oarlock_view* pivots,
                              const oarlock_view* inverse, const oarlock_linalg_options* options,
                              const oarlock_context* context) {
  return guarded("lu_inv", [&](const Arguments& take) {
    linalg::lu_inv(take.view("factors", factors), take.view("pivots", pivots),
                   take.output("inverse", inverse), linalg_options(take, options), on(context));
  });
}

oarlock_status oarlock_solve(const oarlock_view* a, const oarlock_view* b, const oarlock_view* x,
                             const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("solve", [&](const Arguments& take) {
    linalg::solve(take.view("a", a), take.view("b", b), take.output("x", x), linalg_options(take, options),
                  on(context));
  });
}

oarlock_status oarlock_inv(const oarlock_view* a, const oarlock_view* inverse,
                           const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("inv", [&](const Arguments& take) {
    linalg::inv(take.view("a", a), take.output("inverse", inverse), linalg_options(take, options),
                on(context));
  });
}

oarlock_status oarlock_det(const oarlock_view* a, const oarlock_view* determinant,
                           const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("det", [&](const Arguments& take) {
    linalg::det(take.view("a", a), take.output("determinant", determinant), linalg_options(take, options),
                on(context));
  });
}

oarlock_status oarlock_slogdet(const oarlock_view* a, const oarlock_view* sign, const oarlock_view* log_abs,
                               const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("slogdet", [&](const Arguments& take) {
    linalg::slogdet(take.view("a", a), take.output("sign", sign), take.output("log_abs", log_abs),
                    linalg_options(take, options), on(context));
  });
}

oarlock_status oarlock_cholesky(const oarlock_view* a, const oarlock_view* factor,
                                const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("cholesky", [&](const Arguments& take) {
    linalg::cholesky(take.view("a", a), take.output("factor", factor),
                     linalg_options<linalg::TriangleOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_cholesky_solve(const oarlock_view* factor, const oarlock_view* b,
                                      const oarlock_view* x, const oarlock_linalg_options* options,
                                      const oarlock_context* context) {
  return guarded("cholesky_solve", [&](const Arguments& take) {
    linalg::cholesky_solve(take.view("factor", factor), take.view("b", b), take.output("x", x),
                           linalg_options<linalg::TriangleOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_solve_triangular(const oarlock_view* a, const oarlock_view* b, const oarlock_view* x,
                                        const oarlock_linalg_options* options,
                                        const oarlock_context* context) {
  return guarded("solve_triangular", [&](const Arguments& take) {
    linalg::solve_triangular(take.view("a", a), take.view("b", b), take.output("x", x),
                             linalg_options<linalg::TriangularSolveOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_eigh(const oarlock_view* a, const oarlock_view* values, const oarlock_view* vectors,
                            const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("eigh", [&](const Arguments& take) {
    linalg::eigh(take.view("a", a), take.output("values", values), take.output("vectors", vectors),
                 linalg_options<linalg::TriangleOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_eigvalsh(const oarlock_view* a, const oarlock_view* values,
                                const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("eigvalsh", [&](const Arguments& take) {
    linalg::eigvalsh(take.view("a", a), take.output("values", values),
                     linalg_options<linalg::TriangleOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_eigvals(const oarlock_view* a, const oarlock_view* values,
                               const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("eigvals", [&](const Arguments& take) {
    linalg::eigvals(take.view("a", a), take.output("values", values), linalg_options(take, options),
                    on(context));
  });
}

oarlock_status oarlock_svd(const oarlock_view* a, const oarlock_view* u, const oarlock_view* s,
                           const oarlock_view* vh, const oarlock_linalg_options* options,
                           const oarlock_context* context) {
  return guarded("svd", [&](const Arguments& take) {
    linalg::svd(take.view("a", a), take.output("u", u), take.output("s", s), take.output("vh", vh),
                linalg_options<linalg::BasisOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_svdvals(const oarlock_view* a, const oarlock_view* s,
                               const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("svdvals", [&](const Arguments& take) {
    linalg::svdvals(take.view("a", a), take.output("s", s), linalg_options(take, options), on(context));
  });
}

oarlock_status oarlock_pinv(const oarlock_view* a, const oarlock_view* inverse,
                            const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("pinv", [&](const Arguments& take) {
    linalg::pinv(take.view("a", a), take.output("inverse", inverse),
                 linalg_options<linalg::PinvOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_expm(const oarlock_view* a, const oarlock_view* exponential,
                            const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("expm", [&](const Arguments& take) {
    linalg::expm(take.view("a", a), take.output("exponential", exponential), linalg_options(take, options),
                 on(context));
  });
}

oarlock_status oarlock_qr(const oarlock_view* a, const oarlock_view* q, const oarlock_view* r,
                          const oarlock_linalg_options* options, const oarlock_context* context) {
  return guarded("qr", [&](const Arguments& take) {
    linalg::qr(take.view("a", a), take.optional_output("q", q), take.output("r", r),
               linalg_options<linalg::BasisOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_generalized_eigh(const oarlock_view* a, const oarlock_view* b,
                                        const oarlock_view* values, const oarlock_view* vectors,
                                        const oarlock_linalg_options* options,
                                        const oarlock_context* context) {
  return guarded("generalized_eigh", [&](const Arguments& take) {
    linalg::generalized_eigh(take.view("a", a), take.view("b", b), take.output("values", values),
                             take.optional_output("vectors", vectors),
                             linalg_options<linalg::TriangleOptions>(take, options), on(context));
  });
}

oarlock_status oarlock_eig(const oarlock_view* a, const oarlock_view* values, const oarlock_view* vectors,
                           const oarlock_view* left_vectors, const oarlock_linalg_options* options,
                           const oarlock_context* context) {
  return guarded("eig", [&](const Arguments& take) {
    linalg::eig(take.view("a", a), take.output("values", values), take.optional_output("vectors", vectors),
                take.optional_output("left_vectors", left_vectors), linalg_options(take, options),
                on(context));
  });
}

oarlock_status oarlock_lstsq(const oarlock_view* a, const oarlock_view* b, const oarlock_view* solution,
                             const oarlock_view* residuals, const oarlock_view* rank,
                             const oarlock_view* singular_values, const oarlock_linalg_options* options,
                             const oarlock_context* context) {
  return guarded("lstsq", [&](const Arguments& take) {
    linalg::lstsq(take.view("a", a), take.view("b", b), take.output("solution", solution),
                  take.optional_output("residuals", residuals), take.optional_output("rank", rank),
                  take.optional_output("singular_values", singular_values),
                  linalg_options<linalg::LstsqOptions>(take, options), on(context));
  });
}
