#include "oarlock/sparse.hpp"
#include "c_api/arguments.hpp"
#include "core/checks.hpp"
#include "oarlock/vector.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

SelectedRowsView rows_from(const Arguments& take, const oarlock_selected_rows* input) {
  return {take.given("input", input)->height, take.view("rows", &input->rows),
          take.view("values", &input->values)};
}

std::vector<SelectedRowsView> list_from(const Arguments& take, const oarlock_selected_rows* inputs,
                                        size_t count) {
  std::vector<SelectedRowsView> list;
  for (const oarlock_selected_rows& input : take.list("inputs", inputs, count))
    list.push_back(rows_from(take, &input));
  return list;
}

void write(const Arguments& take, const SelectedRows& found, oarlock_selected_rows* out,
           const Context& context) {
  const View rows = take.output("the output's rows", &take.given("the output", out)->rows);
  const View values = take.output("the output's values", &out->values);
  const Index count = found.rows().size();
  const Checks check("merge");
  for (const auto& [room, result] : {std::pair{rows, found.rows()}, {values, found.values()}}) {
    check.rank("the output", room, result.rank());
    if (room.shape(0) < count)
      fail(ErrorCode::shape_mismatch, "merge: there are {} distinct ids, but the output has room for {}",
           count, room.shape(0));
    check.shape("the output", room.slice(0, 0, count), result.shape());
    check.dtype("the output", room, result.dtype());
    check.place("the output", room, result.place());
    check.writable("the output", room);
  }
  copy(found.rows(), rows.slice(0, 0, count), context);
  copy(found.values(), values.slice(0, 0, count), context);
  out->height = found.height();
  out->rows.shape[0] = out->values.shape[0] = count;
}

}  // namespace

oarlock_status oarlock_merge(const oarlock_selected_rows* inputs, size_t count, oarlock_selected_rows* out,
                             const oarlock_context* context) {
  return guarded("merge", [&](const Arguments& take) {
    write(take, merge(list_from(take, inputs, count), on(context)), out, on(context));
  });
}

oarlock_status oarlock_average(const oarlock_selected_rows* inputs, size_t count, oarlock_selected_rows* out,
                               const oarlock_context* context) {
  return guarded("average", [&](const Arguments& take) {
    write(take, average(list_from(take, inputs, count), on(context)), out, on(context));
  });
}

oarlock_status oarlock_add_to(const oarlock_selected_rows* input, const oarlock_view* table, double alpha,
                              const oarlock_context* context) {
  return guarded("add_to", [&](const Arguments& take) {
    add_to(rows_from(take, input), take.output("table", table), alpha, on(context));
  });
}

oarlock_status oarlock_add_to_weight(const oarlock_selected_rows* input, oarlock_weight* table, double alpha,
                                     const oarlock_context* context) {
  return guarded("add_to_weight", [&](const Arguments& take) {
    add_to(rows_from(take, input), take.given("table", table)->value, alpha, on(context));
  });
}

oarlock_status oarlock_to_dense(const oarlock_selected_rows* input, const oarlock_view* out,
                                const oarlock_context* context) {
  return guarded("to_dense", [&](const Arguments& take) {
    to_dense(rows_from(take, input), take.output("out", out), on(context));
  });
}

oarlock_status oarlock_gather_table_rows(const oarlock_view* table, const oarlock_view* ids,
                                         const oarlock_view* out, const oarlock_context* context) {
  return guarded("gather_table_rows", [&](const Arguments& take) {
    gather_rows(take.view("table", table), take.view("ids", ids), take.output("out", out), on(context));
  });
}

oarlock_status oarlock_update_rows(int32_t update, const oarlock_selected_rows* input,
                                   const oarlock_view* table, const oarlock_context* context) {
  return guarded("update_rows", [&](const Arguments& take) {
    update_rows(take.choice("update", update, RowUpdate::divide), rows_from(take, input),
                take.output("table", table), on(context));
  });
}
