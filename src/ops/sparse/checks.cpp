#include "ops/sparse/checks.hpp"

#include "backends/cuda/sparse.hpp"

namespace oarlock {
namespace {

void check_id_vector(const Checks& checks, const char* name, const ConstView& ids) {
  checks.given(name, ids);
  checks.rank(name, ids, 1);
  checks.dtype(name, ids, DType::i64);
}

[[noreturn]] void refuse_id(const Checks& checks, Index id, Index position, Index height) {
  fail(ErrorCode::out_of_range, "{}: id {} at position {} is outside [0, {})", checks.operation(), id,
       position, height);
}

}  // namespace

void check_ids(const Checks& checks, const char* name, const ConstView& ids, Index height,
               const ContextState& context) {
  check_id_vector(checks, name, ids);
  if (!ids.place().is_cpu()) {
    if (const auto bad = cuda::find_bad_id(checks, ids, height, context))
      refuse_id(checks, bad->id, bad->position, height);
    return;
  }
  const auto* data = ids.data<Index>();
  const Index stride = ids.strides()[0];
  const Index count = ids.size();
  for (Index position = 0; position < count; ++position) {
    const Index id = data[position * stride];
    if (static_cast<std::uint64_t>(id) >= static_cast<std::uint64_t>(height))
      refuse_id(checks, id, position, height);
  }
}

void check_form(const Checks& checks, const SelectedRowsView& input) {
  if (input.height < 0) {
    fail(ErrorCode::invalid_argument, "{}: height is {} but must not be negative", checks.operation(),
         input.height);
  }
  check_id_vector(checks, "rows", input.rows);
  checks.given("values", input.values);
  checks.place("values", input.values, input.rows.place());
  checks.rank("values", input.values, 2);
  checks.f32_or_f64("values", input.values);
  if (input.values.shape(0) != input.rows.size()) {
    fail(ErrorCode::shape_mismatch, "{}: values has {} rows but there are {} ids", checks.operation(),
         input.values.shape(0), input.rows.size());
  }
}

void check_selected_rows(const Checks& checks, const SelectedRowsView& input, const ContextState& context) {
  check_form(checks, input);
  check_ids(checks, "rows", input.rows, input.height, context);
}

void check_alike(const Checks& checks, const SelectedRowsView& first, const SelectedRowsView& other) {
  checks.dtype("values", other.values, first.values.dtype());
  checks.place("values", other.values, first.values.place());
  const Dims expected(first.height, first.values.shape(1));
  const Dims shape(other.height, other.values.shape(1));
  if (shape != expected) {
    fail(ErrorCode::shape_mismatch, "{}: one input is of a table {} but another is of {}", checks.operation(),
         expected, shape);
  }
}

}  // namespace oarlock
