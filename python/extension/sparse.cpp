#include "oarlock/sparse.hpp"

#include "bindings.hpp"

namespace oarlock::python {
namespace {

using Views = Call::Views;

/// The arrays of an `oarlock.SelectedRows`.
class Rows {
 public:
  explicit Rows(nb::handle source)
      : height_(nb::cast<std::int64_t>(source.attr("height"))),
        rows_(source.attr("rows")),
        values_(source.attr("values")) {}

  operator SelectedRowsView() const { return {height_, rows_, values_}; }
  Dims table_shape() const { return {height_, values_.shape(-1)}; }
  const ConstView& values() const { return values_; }

 private:
  std::int64_t height_;
  Input rows_;
  Input values_;
};

/// The ids and the values that `make` returns. It runs without the GIL.
template <class Make>
nb::tuple arrays_from(const Make& make) {
  auto* made = [&] {
    const Unlocked unlocked;
    return new SelectedRows(make());
  }();
  const nb::capsule owner = owner_of(made);
  return nb::make_tuple(array_over(made->rows(), owner, false), array_over(made->values(), owner, true));
}

ArrayPair copy_rows(std::int64_t height, nb::handle rows, nb::handle values) {
  const Input ids(rows), data(values);
  return arrays_from([&] { return SelectedRows(height, ids, data); });
}

ArrayPair add_rows(nb::handle a, nb::handle b) {
  const Rows first(a), second(b);
  return arrays_from([&] { return add(first, second, current_context()); });
}

ArrayPair merge_rows(const AnyList& inputs, bool averages) {
  std::vector<Rows> kept;
  for (const nb::handle input : inputs) kept.emplace_back(input);
  const std::vector<SelectedRowsView> views(kept.begin(), kept.end());
  return arrays_from(
      [&] { return averages ? average(views, current_context()) : merge(views, current_context()); });
}

ArrayObject rows_to_dense(nb::handle source, nb::handle out) {
  const Rows input(source);
  Call call("to_dense");
  call.input(source.attr("values"));
  call.output(out, input.values().dtype(), input.table_shape());
  call.run([&](Views views) { to_dense(input, views[1], current_context()); });
  return call.result();
}

/// Runs `change(input, table)` on a table that is both read and written.
template <class Change>
nb::object change_table(const char* name, nb::handle source, nb::handle table, const Change& change) {
  const Rows input(source);
  Call call(name);
  call.input(source.attr("values"));
  call.output(table, Input(table).dtype(), input.table_shape(), true);
  call.run([&](Views views) { change(input, views[1]); });
  return call.result();
}

ArrayObject add_in_place(nb::handle source, nb::handle table, double alpha) {
  return change_table("add_to", source, table, [&](const Rows& input, const View& view) {
    add_to(input, view, alpha, current_context());
  });
}

ArrayObject update_table(nb::handle source, nb::handle table, std::string_view how) {
  constexpr auto names = std::to_array<std::string_view>({"assign", "subtract", "multiply", "divide"});
  const auto update = choice<RowUpdate>("how", how, names);
  return change_table("update", source, table, [&](const Rows& input, const View& view) {
    update_rows(update, input, view, current_context());
  });
}

ArrayObject add_into(nb::handle source, nb::handle table, double alpha, nb::handle out) {
  const Rows input(source);
  Call call("add_to");
  const DType dtype = call.input(table).dtype;
  call.input(source.attr("values"));
  call.output(out, dtype, input.table_shape());
  call.run([&](Views views) { add_to(input, views[0], views[2], alpha, current_context()); });
  return call.result();
}

void add_to_packed(nb::handle source, PackedWeight& table, double alpha) {
  const Rows input(source);
  const Unlocked unlocked;
  add_to(input, table, alpha, current_context());
}

ArrayObject gather_plain(nb::handle table, nb::handle ids, nb::handle out) {
  Call call("gather_rows");
  const Array& source = call.input(table);
  const std::int64_t count = call.input(ids).length_from_end(1);
  call.output(out, source.dtype, {count, source.length_from_end(1)});
  call.run([&](Views views) { gather_rows(views[0], views[1], views[2], current_context()); });
  return call.result();
}

}  // namespace

void bind_sparse(nb::module_& module) {
  define(module, "copy_rows", &copy_rows, "height", "rows", "values");
  define(module, "add_rows", &add_rows, "a", "b");
  define(module, "merge_rows", &merge_rows, "inputs", "averages");
  define(module, "rows_to_dense", &rows_to_dense, "rows", "out");
  define(module, "add_in_place", &add_in_place, "rows", "table", "alpha");
  define(module, "add_into", &add_into, "rows", "table", "alpha", "out");
  define(module, "add_to_packed", &add_to_packed, "rows", "weight", "alpha");
  define(module, "update_table", &update_table, "rows", "table", "how");
  define(module, "gather_plain", &gather_plain, "table", "ids", "out");
}

}  // namespace oarlock::python
