#include "linalg/call.hpp"

#include <algorithm>

#include "core/shapes.hpp"
#include "linalg/cuda/decompositions.hpp"
#include "trace/trace.hpp"

namespace oarlock::linalg {
namespace {

const char* complaint(Status status) {
  switch (status) {
    case Status::singular: return "is singular";
    case Status::not_positive_definite: return "is not positive definite";
    case Status::not_finite: return "is not finite: it holds NaN or infinity";
    default: return "did not converge";
  }
}

}  // namespace

Call::Call(const char* name, Operation operation, const char* a_name, const ConstView& a, const View& status)
    : check_(name),
      a_(a),
      status_(status),
      problem_{.name = name, .operation = operation, .place = a.place()} {
  check_.given(a_name, a);
  if (!is_f32_or_f64(real_type_of(a.dtype())))
    fail(ErrorCode::type_mismatch, "{}: {} is {} but must be f32, f64, c64 or c128", name, a_name, a.dtype());
  take(a_name, a, 2, a.dtype());
}

void Call::take(const char* name, const ConstView& view, int core_rank, DType dtype) {
  check_.given(name, view);
  check_.rank_at_least(name, view, core_rank);
  check_.dtype(name, view, dtype);
  check_.place(name, view, problem_.place);
  problem_.batch = broadcast_shapes(problem_.name, problem_.batch, without_last(view.shape(), core_rank));
  inputs_[input_count_++] = {name, &view, core_rank};
}

void Call::must_be_square() const {
  if (rows() != columns()) {
    fail(ErrorCode::shape_mismatch, "{}: {} has shape {} but its last two axes must be square", problem_.name,
         inputs_[0].name, a_.shape());
  }
}

void Call::take_pivots(const ConstView& pivots) {
  take("pivots", pivots, 1, DType::i32);
  if (pivots.shape(-1) != rows()) {
    fail(ErrorCode::shape_mismatch, "{}: there are {} pivots but the factors have {} rows", problem_.name,
         pivots.shape(-1), rows());
  }
}

void Call::take_right_hand_side(const ConstView& b) {
  const int core_rank = b.rank() > 1 ? 2 : 1;
  take("b", b, core_rank, dtype());
  if (b.shape(-core_rank) != rows()) {
    fail(ErrorCode::shape_mismatch, "{}: b has {} rows but {} has {}", problem_.name, b.shape(-core_rank),
         inputs_[0].name, rows());
  }
  right_hand_sides_ = core_rank == 1 ? 1 : b.shape(-1);
}

void Call::take_second_matrix(const ConstView& b) {
  take("b", b, 2, dtype());
  if (b.shape(-2) != rows() || b.shape(-1) != columns()) {
    fail(ErrorCode::shape_mismatch, "{}: b has shape {} but its last two axes must be those of a, {}",
         problem_.name, b.shape(), Dims{rows(), columns()});
  }
}

void Call::take_triangle(Triangle triangle) {
  if (triangle > Triangle::upper)
    fail(ErrorCode::invalid_argument, "{}: the triangle must be lower or upper", problem_.name);
  settings().upper = triangle == Triangle::upper;
}

void Call::take_trans(Trans trans) {
  if (trans > Trans::conjugate_transpose)
    fail(ErrorCode::invalid_argument, "{}: trans must be none, transpose or conjugate_transpose",
         problem_.name);
  transposes_a_ = trans != Trans::none;
  settings().upper ^= transposes_a_;
  settings().conjugate = trans == Trans::conjugate_transpose && is_complex(dtype());
}

void Call::take_rcond(std::optional<double> rcond) {
  if (rcond && !(*rcond >= 0))
    fail(ErrorCode::invalid_argument, "{}: rcond is {} but must be 0 or more", problem_.name, *rcond);
  settings().rcond =
      std::min(rcond.value_or(static_cast<double>(std::max(rows(), columns())) * epsilon_of(dtype())), 1.0);
}

void Call::declare(const char* name, DType dtype, const Dims& shape, Need need) {
  results_[result_count_++] = {name, dtype, shape, need};
}

void Call::declare_solution(const char* name) {
  const bool is_vector = inputs_[input_count_ - 1].core_rank == 1;
  declare(name, dtype(), is_vector ? Dims{columns()} : Dims{columns(), right_hand_sides_});
}

Dims Call::whole_shape(const Result& result) const {
  Dims shape = problem_.batch;
  for (const Index length : result.shape) shape.push_back(length);
  return shape;
}

Stack Call::stack_of(const char* name, const ConstView& view, int core_rank) const {
  // An axis that is never stepped along may have any stride, even one that overflows in bytes.
  Dims strides = view.strides();
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape()[axis] == 1 || view.size() == 0) strides[axis] = 0;
  }
  const int first = view.rank() - core_rank;
  return {
      {.data = const_cast<void*>(view.data()),
       .dtype = view.dtype(),
       .rows = core_rank > 0 ? view.shape()[first] : 1,
       .columns = core_rank > 1 ? view.shape()[first + 1] : 1,
       .row_stride = core_rank > 0 ? strides[first] : 0,
       .column_stride = core_rank > 1 ? strides[first + 1] : 0},
      broadcast_strides(problem_.name, name, without_last(view.shape(), core_rank), strides, problem_.batch)};
}

void Call::check_output(const char* name, const View& view, DType dtype, const Dims& shape) const {
  check_.shape(name, view, shape);
  check_.dtype(name, view, dtype);
  check_.place(name, view, problem_.place);
  check_.writable(name, view);
  for (int i = 0; i < input_count_; ++i) check_.apart(inputs_[i].name, *inputs_[i].view, name, view);
}

void Call::check_outputs(const std::array<View, max_outputs>& outputs) const {
  // Overload resolution reads `inv(a, {status})` as a call with an output.
  for (int i = 0; !status_ && i < result_count_; ++i) {
    const View& output = outputs[i];
    if (output && output.dtype() == DType::i32 && results_[i].dtype != DType::i32 &&
        output.shape() == problem_.batch) {
      fail(ErrorCode::type_mismatch,
           "{}: {} is i32 but must be {}. If it is the status, write {{.status = status}} and not {{status}}",
           problem_.name, results_[i].name, results_[i].dtype);
    }
  }
  if (status_) check_output("status", status_, DType::i32, problem_.batch);
  for (int i = 0; i < result_count_; ++i) {
    const Result& result = results_[i];
    if (!outputs[i] && result.need != Need::required) continue;
    check_output(result.name, outputs[i], result.dtype, whole_shape(result));
    if (status_) check_.apart("status", status_, result.name, outputs[i]);
    for (int other = 0; other < i; ++other) {
      if (outputs[other]) check_.apart(results_[other].name, outputs[other], result.name, outputs[i]);
    }
  }
}

void Call::run(const std::array<View, max_outputs>& outputs, const Context& context) {
  const Trace trace(state_of(context), problem_.name, a_);
  for (int i = 1; trace && i < input_count_; ++i) trace.operand(*inputs_[i].view);
  check_outputs(outputs);
  for (int i = 0; i < input_count_; ++i)
    problem_.inputs[i] = stack_of(inputs_[i].name, *inputs_[i].view, inputs_[i].core_rank);
  if (transposes_a_) problem_.inputs[0].first = problem_.a().t();
  bool has_work = status_.size() > 0;
  for (int i = 0; i < result_count_; ++i) {
    if (outputs[i].size() == 0) continue;
    problem_.outputs[i] = stack_of(results_[i].name, outputs[i], results_[i].shape.size());
    has_work = true;
  }
  if (status_) problem_.statuses = stack_of("status", status_, 0);
  if (!has_work) return;

  const std::optional<Failure> failure =
      problem_.place.is_cpu() ? run_on_cpu(problem_, context) : cuda::decompose(problem_, state_of(context));
  if (failure && !status_) throw_failure(*failure);
}

std::array<Tensor, max_outputs> Call::run(const Context& context) {
  std::array<Tensor, max_outputs> tensors;
  std::array<View, max_outputs> views;
  for (int i = 0; i < result_count_; ++i) {
    if (results_[i].need == Need::unwanted) continue;
    tensors[i] = Tensor(results_[i].dtype, whole_shape(results_[i]), problem_.place);
    views[i] = tensors[i].view();
  }
  run(views, context);
  return tensors;
}

void Call::throw_failure(Failure failure) const {
  Dims index = problem_.batch;
  for (int axis = index.size() - 1; axis >= 0; --axis) {
    index[axis] = failure.position % problem_.batch[axis];
    failure.position /= problem_.batch[axis];
  }
  fail(ErrorCode::numerical, "{}: {} {}", problem_.name,
       index.size() == 0 ? "the matrix" : text("matrix {}", index), complaint(failure.status));
}

}  // namespace oarlock::linalg
