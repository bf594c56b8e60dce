#include <utility>

#include "oarlock/vector.hpp"
#include "sparse/checks.hpp"
#include "trace/trace.hpp"

namespace oarlock {

SelectedRows::SelectedRows(std::int64_t height, const ConstView& rows, const ConstView& values)
    : height_(height) {
  check_selected_rows(Checks("SelectedRows"), {height, rows, values});
  rows_ = Tensor::copy_of(rows);
  values_ = Tensor::copy_of(values);
}

SelectedRows::SelectedRows(std::int64_t height, Tensor&& rows, Tensor&& values) : height_(height) {
  check_selected_rows(Checks("SelectedRows"), {height, rows.view(), values.view()});
  rows_ = std::move(rows);
  values_ = std::move(values);
}

SelectedRows add(const SelectedRowsView& a, const SelectedRowsView& b, const Context& context) {
  const Trace trace(state_of(context), "add_rows", a.values, b.values);
  constexpr Checks checks("add");
  check_selected_rows(checks, a);
  check_selected_rows(checks, b);
  check_alike(checks, a, b);
  const Index count = a.rows.size() + b.rows.size();
  Tensor ids(DType::i64, {count});
  Tensor values(a.values.dtype(), {count, a.values.shape(1)});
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
