#include "ops/experts/stack.hpp"

#include "ops/layer.hpp"

namespace oarlock {

CheckedStack::CheckedStack(const Checks& check, const char* name, const WeightStack& weights,
                           const ConstView& bias, Arithmetic arithmetic, const View& y, Isa isa, Arena& arena)
    : weights_(weights), arithmetic_(arithmetic) {
  if (weights.size() == 0)
    fail(ErrorCode::invalid_argument, "{}: {} has no experts", check.operation(), name);
  for (Index expert = 0; expert < weights.size(); ++expert) {
    const PackedWeight* weight = weights[expert];
    if (weight == nullptr)
      fail(ErrorCode::invalid_argument, "{}: expert {} of {} is null", check.operation(), expert, name);
    check.on_cpu(weight->place());
    if (const ForeignWeight* foreign = ForeignWeight::of(*weight)) foreign->refuse(check.operation());
    if (weight->layout().outputs != outputs() || weight->layout().inputs != inputs() ||
        weight->dtype() != first().dtype()) {
      fail(ErrorCode::shape_mismatch, "{}: expert {} of {} is {} in {}, but the first is {} in {}",
           check.operation(), expert, name, weight->shape(), name_of(weight->storage()), first().shape(),
           name_of(first().storage()));
    }
    if (arithmetic != Arithmetic::full) check_arithmetic(check, *weight, arithmetic);
    check_apart(check, *weight, "y", y);
  }
  check_activations(check, "y", y, first());
  if (!bias) return;
  check.shape("a bias", bias, {weights.size(), outputs()});
  check_activations(check, "a bias", bias, first());
  check.apart("a bias", bias, "y", y);
  if (bias.size() == 0) return;
  bias_ = Matrix::of(bias);
  if (bias_.dtype == first().dtype() && bias_.column_stride == 1) return;
  bias_ = padded_matrix(arena, first().dtype(), weights.size(), outputs());
  copy_matrix(isa, Matrix::of(bias), bias_, weights.size(), outputs());
}

void CheckedStack::choose(const Routing& routing, Arena& arena) {
  groups_ = routing.groups;
  panels_ = arena.take<Panels>(std::ssize(groups_));
  for (std::size_t group = 0; group < groups_.size(); ++group)
    new (panels_ + group) Panels(panels_of(*weights_[groups_[group].expert]));
}

const void* CheckedStack::bias_of(Index group) const {
  return bias_.data != nullptr ? bias_.from(groups_[group].expert, 0).data : nullptr;
}

Product CheckedStack::product(Index group, const RoutedRows& x, const RoutedRows& y,
                              Activation activation) const {
  const Routing::Group& own = groups_[group];
  // A lone row is read and written where it lies.
  const auto rows_of = [&](const RoutedRows& all) -> RoutedRows {
    if (all.offsets == nullptr) return {all.matrix.from(own.first_row, 0)};
    if (own.rows == 1) return {all.matrix.moved(all.offsets[own.first_row])};
    return {all.matrix, all.offsets + own.first_row};
  };
  const RoutedRows a = rows_of(x), c = rows_of(y);
  return {.m = own.rows,
          .n = outputs(),
          .k = inputs(),
          .a = a.matrix,
          .b = {},
          .c = c.matrix,
          .epilogue = {.bias = bias_of(group), .activation = activation},
          .packed = panels_ + group,
          .arithmetic = arithmetic_,
          .a_rows = a.offsets,
          .c_rows = c.offsets};
}

Factor CheckedStack::as_factor(Index group, const kernels::Gate& gate) const {
  return {.packed = panels_ + group, .bias = bias_of(group), .gate = &gate};
}

}  // namespace oarlock
