#pragma once

#include <array>
#include <optional>

#include "core/checks.hpp"
#include "linalg/problem.hpp"

namespace oarlock::linalg {

/// A public call on its way to becoming a `Problem`. An operation names its inputs, declares its results, and
/// then runs in one of the two forms. All refusals are made here, in the same words for every place.
class Call {
 public:
  enum class Need { required, optional, unwanted };

  /// `a` sets the element type and the place. The views must outlive the call.
  Call(const char* name, Operation operation, const char* a_name, const ConstView& a, const View& status);

  DType dtype() const { return a_.dtype(); }
  Index rows() const { return a_.shape(-2); }
  Index columns() const { return a_.shape(-1); }
  Index shorter_side() const { return std::min(rows(), columns()); }

  void must_be_square() const;
  void take_pivots(const ConstView& pivots);
  void take_right_hand_side(const ConstView& b);
  void take_second_matrix(const ConstView& b);
  void take_triangle(Triangle triangle);
  void take_trans(Trans trans);
  void take_rcond(std::optional<double> rcond);
  Settings& settings() { return problem_.settings; }

  /// `shape` leaves out the batch.
  void declare(const char* name, DType dtype, const Dims& shape, Need need = Need::required);
  /// The result that answers the right-hand side.
  void declare_solution(const char* name);
  Index right_hand_sides() const { return right_hand_sides_; }

  /// Into the caller's views.
  void run(const std::array<View, max_outputs>& outputs, const Context& context);
  /// Into new tensors.
  std::array<Tensor, max_outputs> run(const Context& context);

 private:
  struct Input {
    const char* name;
    const ConstView* view;
    int core_rank;
  };
  struct Result {
    const char* name;
    DType dtype;
    Dims shape;
    Need need;
  };

  void take(const char* name, const ConstView& view, int core_rank, DType dtype);
  Dims whole_shape(const Result& result) const;
  Stack stack_of(const char* name, const ConstView& view, int core_rank) const;
  void check_output(const char* name, const View& view, DType dtype, const Dims& shape) const;
  void check_outputs(const std::array<View, max_outputs>& outputs) const;
  [[noreturn]] void throw_failure(Failure failure) const;

  Checks check_;
  const ConstView& a_;
  const View& status_;
  Problem problem_;
  std::array<Input, max_inputs> inputs_{};
  std::array<Result, max_outputs> results_{};
  int input_count_ = 0;
  int result_count_ = 0;
  Index right_hand_sides_ = 0;
  bool transposes_a_ = false;
};

}  // namespace oarlock::linalg
