#pragma once

#include <array>
#include <optional>

#include "core/context_state.hpp"
#include "linalg/matrix.hpp"
#include "oarlock/linalg.hpp"

// What validation hands to a place: a call whose types, shapes and overlaps are known to be right.

namespace oarlock::linalg {

/// The forms that give only values, such as `eigvalsh`, are the full ones with outputs left out.
enum class Operation {
  lu_factor,
  lu_solve,
  lu_inv,
  solve,
  inv,
  det,
  slogdet,
  cholesky,
  cholesky_solve,
  solve_triangular,
  qr,
  eigh,
  generalized_eigh,
  eig,
  svd,
  pinv,
  lstsq,
  expm,
};

inline constexpr int max_inputs = 3;
inline constexpr int max_outputs = 4;

/// An operand of every matrix in the batch. A vector is one column, and a number is 1×1.
struct Stack {
  Matrix first;
  /// In elements, one for each axis of the batch; 0 where the operand is broadcast.
  Dims batch_strides;
};

struct Settings {
  bool upper = false;
  bool unit_diagonal = false;
  bool conjugate = false;  ///< Of the matrix, in `solve_triangular`.
  double rcond = 0;
  LstsqDriver driver = LstsqDriver::gelsd;
};

/// Operands are in the order of the public function. Those that are absent have no rows.
struct Problem {
  const char* name;
  Operation operation;
  Settings settings = {};
  Place place = {};
  Dims batch = {};
  std::array<Stack, max_inputs> inputs = {};
  std::array<Stack, max_outputs> outputs = {};
  Stack statuses = {};

  const Matrix& a() const { return inputs[0].first; }

  /// Which input holds the right-hand sides of a square system, or 0.
  int sides_input() const {
    if (operation == Operation::lu_solve) return 2;
    return operation == Operation::solve || operation == Operation::cholesky_solve ||
           operation == Operation::solve_triangular;
  }
};

struct Failure {
  Index position;  ///< In the row-major order of the batch.
  Status status;
};

/// Computes every matrix, fills the results of those that fail with NaN, writes the statuses if they are
/// wanted, and returns the first failure.
std::optional<Failure> run_on_cpu(const Problem& problem, const Context& context);

}  // namespace oarlock::linalg
