#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/view.hpp"

// Decompositions of stacks of f32, f64, c64 or c128 matrices. The last two axes are the matrix; those before
// them are a batch, and broadcast between inputs. Inputs are left unchanged. Below, a is [m, n], k is
// min(m, n), and a right-hand side b is [m, columns] or, if it is 1-D, one vector.
//
// Each operation returns its results, or writes them into views of the same shapes and types.

namespace oarlock::linalg {

/// What became of one matrix. The numbers are stable.
enum class Status : std::int32_t { ok, singular, not_positive_definite, not_finite, not_converged };

enum class Triangle : std::uint8_t { lower, upper };

struct Options {
  /// i32, in the shape of the batch, for each matrix's `Status`. Without it the first failure is thrown as
  /// `ErrorCode::numerical`. Either way a failed matrix's results are NaN and the others are computed.
  Held<View> status = {};
};

struct TriangleOptions {
  Triangle triangle = Triangle::lower;  ///< The one that holds the data. The other is ignored.
  Held<View> status = {};
};

// LU with partial pivoting. NaN passes through these, and only the solves and inverses refuse a singular a.

struct Lu {
  Tensor factors;  ///< [m, n]: U, and below the diagonal L, whose own diagonal is 1.
  Tensor pivots;   ///< i32 [k]: row i was swapped with row pivots[i], counting from 0.
};

OARLOCK_API Lu lu_factor(const ConstView& a, const Options& options = {}, const Context& context = {});
OARLOCK_API void lu_factor(const ConstView& a, const View& factors, const View& pivots,
                           const Options& options = {}, const Context& context = {});

OARLOCK_API Tensor lu_solve(const ConstView& factors, const ConstView& pivots, const ConstView& b,
                            const Options& options = {}, const Context& context = {});
OARLOCK_API void lu_solve(const ConstView& factors, const ConstView& pivots, const ConstView& b,
                          const View& x, const Options& options = {}, const Context& context = {});

OARLOCK_API Tensor lu_inv(const ConstView& factors, const ConstView& pivots, const Options& options = {},
                          const Context& context = {});
OARLOCK_API void lu_inv(const ConstView& factors, const ConstView& pivots, const View& inverse,
                        const Options& options = {}, const Context& context = {});

/// The x for which a·x = b.
OARLOCK_API Tensor solve(const ConstView& a, const ConstView& b, const Options& options = {},
                         const Context& context = {});
OARLOCK_API void solve(const ConstView& a, const ConstView& b, const View& x, const Options& options = {},
                       const Context& context = {});

OARLOCK_API Tensor inv(const ConstView& a, const Options& options = {}, const Context& context = {});
OARLOCK_API void inv(const ConstView& a, const View& inverse, const Options& options = {},
                     const Context& context = {});

OARLOCK_API Tensor det(const ConstView& a, const Options& options = {}, const Context& context = {});
OARLOCK_API void det(const ConstView& a, const View& determinant, const Options& options = {},
                     const Context& context = {});

/// The determinant is sign·exp(log_abs). For a singular matrix they are 0 and -infinity.
struct Slogdet {
  Tensor sign;
  Tensor log_abs;  ///< Real.
};

OARLOCK_API Slogdet slogdet(const ConstView& a, const Options& options = {}, const Context& context = {});
OARLOCK_API void slogdet(const ConstView& a, const View& sign, const View& log_abs,
                         const Options& options = {}, const Context& context = {});

// Cholesky and triangular systems.

/// a = L·Lᴴ from the lower triangle, or Uᴴ·U from the upper. The factor's other triangle is 0.
OARLOCK_API Tensor cholesky(const ConstView& a, const TriangleOptions& options = {},
                            const Context& context = {});
OARLOCK_API void cholesky(const ConstView& a, const View& factor, const TriangleOptions& options = {},
                          const Context& context = {});

/// The x for which a·x = b, given the Cholesky factor of a.
OARLOCK_API Tensor cholesky_solve(const ConstView& factor, const ConstView& b,
                                  const TriangleOptions& options = {}, const Context& context = {});
OARLOCK_API void cholesky_solve(const ConstView& factor, const ConstView& b, const View& x,
                                const TriangleOptions& options = {}, const Context& context = {});

enum class Trans : std::uint8_t { none, transpose, conjugate_transpose };

struct TriangularSolveOptions {
  Triangle triangle = Triangle::lower;
  bool unit_diagonal = false;  ///< Takes the diagonal to be 1, whatever it holds.
  Held<View> status = {};
  Trans trans = Trans::none;  ///< Solves with aᵀ or aᴴ. `triangle` still describes a.
};

OARLOCK_API Tensor solve_triangular(const ConstView& a, const ConstView& b,
                                    const TriangularSolveOptions& options = {}, const Context& context = {});
OARLOCK_API void solve_triangular(const ConstView& a, const ConstView& b, const View& x,
                                  const TriangularSolveOptions& options = {}, const Context& context = {});

// QR, eigenvalues and singular values. NaN or infinity in a matrix is `Status::not_finite`.

struct BasisOptions {
  bool full = false;  ///< Completes the orthonormal factors to square matrices.
  Held<View> status = {};
};

struct Qr {
  Tensor q;  ///< [m, k], or [m, m] if full.
  Tensor r;  ///< [k, n], or [m, n] if full.
};

OARLOCK_API Qr qr(const ConstView& a, const BasisOptions& options = {}, const Context& context = {});
/// `q` may be left out, as `View()`.
OARLOCK_API void qr(const ConstView& a, const View& q, const View& r, const BasisOptions& options = {},
                    const Context& context = {});

struct Eigh {
  Tensor values;   ///< Real [n], ascending.
  Tensor vectors;  ///< [n, n], orthonormal columns.
};

/// For symmetric or Hermitian matrices.
OARLOCK_API Eigh eigh(const ConstView& a, const TriangleOptions& options = {}, const Context& context = {});
OARLOCK_API void eigh(const ConstView& a, const View& values, const View& vectors,
                      const TriangleOptions& options = {}, const Context& context = {});

OARLOCK_API Tensor eigvalsh(const ConstView& a, const TriangleOptions& options = {},
                            const Context& context = {});
OARLOCK_API void eigvalsh(const ConstView& a, const View& values, const TriangleOptions& options = {},
                          const Context& context = {});

/// a·v = λ·b·v for a positive definite b, from the same triangle of both. The vectors have vᴴ·b·v = 1.
OARLOCK_API Eigh generalized_eigh(const ConstView& a, const ConstView& b, const TriangleOptions& options = {},
                                  const Context& context = {});
/// `vectors` may be left out, as `View()`.
OARLOCK_API void generalized_eigh(const ConstView& a, const ConstView& b, const View& values,
                                  const View& vectors, const TriangleOptions& options = {},
                                  const Context& context = {});

struct EigOptions {
  bool left = false;  ///< Computes the left vectors too.
  Held<View> status = {};
};

/// Complex even for real input, whose conjugate pairs are adjacent. Vectors are columns of norm 1.
struct Eig {
  Tensor values;        ///< [n]
  Tensor vectors;       ///< [n, n]: a·v = λ·v.
  Tensor left_vectors;  ///< [n, n]: uᴴ·a = λ·uᴴ. Holds nothing unless asked for.
};

OARLOCK_API Eig eig(const ConstView& a, const EigOptions& options = {}, const Context& context = {});
/// Either set of vectors may be left out, as `View()`.
OARLOCK_API void eig(const ConstView& a, const View& values, const View& vectors, const View& left_vectors,
                     const Options& options = {}, const Context& context = {});

OARLOCK_API Tensor eigvals(const ConstView& a, const Options& options = {}, const Context& context = {});
OARLOCK_API void eigvals(const ConstView& a, const View& values, const Options& options = {},
                         const Context& context = {});

/// a = u·diag(s)·vh.
struct Svd {
  Tensor u;   ///< [m, k], or [m, m] if full.
  Tensor s;   ///< Real [k], descending.
  Tensor vh;  ///< [k, n], or [n, n] if full.
};

OARLOCK_API Svd svd(const ConstView& a, const BasisOptions& options = {}, const Context& context = {});
OARLOCK_API void svd(const ConstView& a, const View& u, const View& s, const View& vh,
                     const BasisOptions& options = {}, const Context& context = {});

OARLOCK_API Tensor svdvals(const ConstView& a, const Options& options = {}, const Context& context = {});
OARLOCK_API void svdvals(const ConstView& a, const View& s, const Options& options = {},
                         const Context& context = {});

// Least squares.

struct PinvOptions {
  /// Singular values up to rcond times the largest count as 0. Default: max(m, n)·epsilon.
  std::optional<double> rcond = {};
  Held<View> status = {};
};

/// The pseudo-inverse, [n, m].
OARLOCK_API Tensor pinv(const ConstView& a, const PinvOptions& options = {}, const Context& context = {});
OARLOCK_API void pinv(const ConstView& a, const View& inverse, const PinvOptions& options = {},
                      const Context& context = {});

enum class LstsqDriver : std::uint8_t {
  gelsd,  ///< SVD by divide and conquer.
  gelss,  ///< SVD by QR iteration.
  gelsy,  ///< QR with column pivoting.
  gels,   ///< QR. A matrix that it finds short of full rank is `Status::singular`.
};

struct LstsqOptions {
  std::optional<double> rcond = {};  ///< As for `pinv`.
  LstsqDriver driver = LstsqDriver::gelsd;
  Held<View> status = {};
};

/// A result that is lacking has the batch's axes and then one of length 0.
struct Lstsq {
  Tensor solution;   ///< [n, columns], or [n] for a 1-D b: the shortest x that minimises ‖b - a·x‖.
  Tensor residuals;  ///< Real [columns]: ‖b - a·x‖². Lacking unless m > n, and under gelsy.
  Tensor rank;       ///< i32, and -1 for a failed matrix. Lacking under gels.
  Tensor singular_values;  ///< Real [k]. Lacking under gels and gelsy.
};

OARLOCK_API Lstsq lstsq(const ConstView& a, const ConstView& b, const LstsqOptions& options = {},
                        const Context& context = {});
/// All but `solution` may be left out, as `View()`.
OARLOCK_API void lstsq(const ConstView& a, const ConstView& b, const View& solution, const View& residuals,
                       const View& rank, const View& singular_values, const LstsqOptions& options = {},
                       const Context& context = {});

/// The matrix exponential. NaN or infinity in a matrix is `Status::not_finite`.
OARLOCK_API Tensor expm(const ConstView& a, const Options& options = {}, const Context& context = {});
OARLOCK_API void expm(const ConstView& a, const View& exponential, const Options& options = {},
                      const Context& context = {});

}  // namespace oarlock::linalg
