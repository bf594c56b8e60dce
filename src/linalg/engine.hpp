#pragma once

#include <cstdint>
#include <span>

#include "linalg/batch.hpp"
#include "linalg/workspace.hpp"
#include "threads/parallel.hpp"

namespace oarlock::linalg {

/// Row i was swapped with row pivots[i], counting from 0.
using Pivots = std::span<std::int32_t>;

/// One triangle of a square matrix.
struct Triangular {
  Matrix a;
  bool upper;
  bool unit_diagonal = false;
  bool conjugate = false;

  Triangular t() const { return {a.t(), !upper, unit_diagonal, conjugate}; }
  Triangular h() const { return {a.t(), !upper, unit_diagonal, !conjugate}; }
  /// On the diagonal.
  Triangular block(Index first, Index order) const {
    return {a.block(first, first, order, order), upper, unit_diagonal, conjugate};
  }
};

/// The steps that the solves of larger matrices are made of, from our own kernels or from a LAPACK. Whatever
/// a step writes must come from `matrix` or `sides`, or be a block of that from a multiple of 16 columns.
class Engine {
 public:
  /// Not initialised, and laid out as suits the engine.
  virtual Matrix matrix(Workspace& workspace, Index rows, Index columns) const = 0;
  virtual Matrix sides(Workspace& workspace, Index rows, Index columns) const = 0;
  /// Whether `solve` can read a triangle where it lies.
  virtual bool can_read(const Matrix& a) const = 0;

  virtual void factor_lu(Workspace& workspace, const Matrix& a, const Matrix& lu, Pivots pivots) const = 0;
  /// Overwrites the upper triangle with the U of Uᴴ·U, or returns false. The rest may then hold anything.
  virtual bool factor_cholesky(const Matrix& a) const = 0;
  virtual void swap_rows(const Matrix& x, Pivots pivots) const = 0;
  /// x = a⁻¹·x
  virtual void solve(const Triangular& a, const Matrix& x) const = 0;
  /// c = a·b
  virtual void multiply(const Matrix& a, const Matrix& b, const Matrix& c) const = 0;

  /// Calls `body(item)` for independent items of `work` multiply-adds in all, in any order, on any threads.
  virtual void for_each(Index items, double work, ItemFunction body) const = 0;

 protected:
  ~Engine() = default;
};

/// Computes one family of a problem whose matrix has elements.
using SystemAlgorithm = Status(const Engine&, Workspace&, const Family&);

/// Null for an operation that needs more than an engine.
SystemAlgorithm* system_algorithm(Operation operation);

SystemAlgorithm exponential;

/// The U of Uᴴ·U from the upper triangle of a, into `factor`.
Status factor_positive_definite(const Engine& engine, const Matrix& a, const Matrix& factor);

}  // namespace oarlock::linalg
