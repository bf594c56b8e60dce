#include "weights/rounding/calibration.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "oarlock/linalg.hpp"
#include "oarlock/vector.hpp"

namespace oarlock::rounding {
namespace {

/// What is added to the diagonal, so that a singular matrix factors and the samples are not fitted too
/// closely. It is mostly a share of each element itself: a model has a few huge inputs, and a share of their
/// mean would drown the rest.
struct Damping {
  double of_own;
  double of_mean;
};

/// The second serves a matrix that was rounded to a narrow type.
constexpr auto dampings = std::to_array<Damping>({{0.2, 0.01}, {1, 0.5}});

/// Reads rows in f64, which holds any scaling.
class Rows {
 public:
  Rows(const ConstView& matrix, const Context& context)
      : matrix_(matrix), context_(context), row_(static_cast<std::size_t>(matrix.shape(1))) {}

  const std::vector<double>& operator[](Index row) {
    copy(matrix_.select(0, row), view(row_), context_);
    return row_;
  }

 private:
  const ConstView& matrix_;
  const Context& context_;
  std::vector<double> row_;
};

std::vector<double> checked_diagonal(const Checks& check, Rows& rows, Index inputs) {
  std::vector<double> diagonal;
  for (Index input = 0; input < inputs; ++input) {
    const std::vector<double>& row = rows[input];
    if (!std::ranges::all_of(row, [](double value) { return std::isfinite(value); }) || row[input] < 0) {
      fail(ErrorCode::invalid_argument,
           "{}: the calibration must be XᵀX, but its row {} is not finite or has a negative diagonal",
           check.operation(), input);
    }
    diagonal.push_back(row[input]);
  }
  return diagonal;
}

}  // namespace

Calibration::Calibration(const Checks& check, const ConstView& moments, Index inputs, const Context& context)
    : order(static_cast<std::size_t>(inputs)) {
  check.shape("the calibration", moments, {inputs, inputs});
  check.place("the calibration", moments, Place::cpu());
  if (!is_half(moments.dtype())) check.f32_or_f64("the calibration", moments);
  if (inputs == 0) return;
  Rows rows(moments, context);
  const std::vector<double> diagonal = checked_diagonal(check, rows, inputs);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index input) { return diagonal[input]; });
  const double largest = diagonal[order.back()], unit = largest > 0 ? largest : 1;
  double sum = 0;
  for (const double square : diagonal) sum += square / unit;
  const double mean = std::max(sum, 1.0) / static_cast<double>(inputs);

  Tensor sorted(DType::f32, {inputs, inputs});
  feedback = Tensor(DType::f32, {inputs, inputs});
  auto* element = sorted.data<float>();
  for (const Index input : order) {
    const std::vector<double>& row = rows[input];
    for (const Index other : order) *element++ = static_cast<float>(row[other] / unit);
  }
  std::int32_t status = 0;
  for (const Damping damping : dampings) {
    importance.clear();
    for (const double square : diagonal)
      importance.push_back(static_cast<float>(square / unit * (1 + damping.of_own) + mean * damping.of_mean));
    for (Index at = 0; at < inputs; ++at) sorted.data<float>()[at * inputs + at] = importance[order[at]];
    linalg::cholesky(sorted, feedback, {.triangle = linalg::Triangle::upper, .status = view(&status, {})},
                     context);
    if (status == 0) break;
  }
  if (status != 0)
    fail(ErrorCode::numerical, "{}: the calibration must be XᵀX, but is not positive semi-definite",
         check.operation());
  for (Index at = 0; at < inputs; ++at) {
    const View row = feedback.view().select(0, at);
    scale(1 / row.data<float>()[at], row, row, context);
  }
}

}  // namespace oarlock::rounding
