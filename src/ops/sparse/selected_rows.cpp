#include <utility>

#include "oarlock/vector.hpp"
#include "ops/sparse/checks.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

/// With no stream to read them on, ids on a device are left to the operations, which check them anyway.
void check_parts(const SelectedRowsView& parts) {
  constexpr Checks checks("SelectedRows");
  check_form(checks, parts);
  if (parts.rows.place().is_cpu()) check_ids(checks, "rows", parts.rows, parts.height, state_of({}));
}

}  // namespace

SelectedRows::SelectedRows(std::int64_t height, const ConstView& rows, const ConstView& values)
    : height_(height) {
  check_parts({height, rows, values});
  rows_ = Tensor::copy_of(rows);
  values_ = Tensor::copy_of(values);
}

SelectedRows::SelectedRows(std::int64_t height, Tensor&& rows, Tensor&& values) : height_(height) {
  check_parts({height, rows.view(), values.view()});
  rows_ = std::move(rows);
  values_ = std::move(values);
}

SelectedRows add(const SelectedRowsView& a, const SelectedRowsView& b, const Context& context) {
  const Trace trace(state_of(context), "add_rows", a.values, b.values);
  constexpr Checks checks("add");
  check_selected_rows(checks, a, state_of(context));
  check_selected_rows(checks, b, state_of(context));
  check_alike(checks, a, b);
  const Index count = a.rows.size() + b.rows.size();
  Tensor ids(DType::i64, {count}, a.rows.place());
  Tensor values(a.values.dtype(), {count, a.values.shape(1)}, a.rows.place());
  Index begin = 0;
  for (const SelectedRowsView* part : {&a, &b}) {
    const Index end = begin + part->rows.size();
    copy(part->rows, ids.view().slice(0, begin, end), context);
    copy(part->values, values.view().slice(0, begin, end), context);
    begin = end;
  }
  return {a.height, std::move(ids), std::move(values)};
}

}  // namespace oarlock
