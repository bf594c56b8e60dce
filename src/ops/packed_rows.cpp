// A packed weight as a matrix: reading and updating its rows.

#include <algorithm>
#include <cmath>

#include "backends/cuda/sparse.hpp"
#include "backends/cuda/weights.hpp"
#include "oarlock/sparse.hpp"
#include "oarlock/vector.hpp"
#include "ops/convolution/weights.hpp"
#include "ops/sparse/checks.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"
#include "weights/encode.hpp"
#include "weights/rows.hpp"

namespace oarlock {
namespace {

constexpr double elements_per_thread = 32768;

void check_output(const Checks& check, const PackedWeight& weight, const View& out, Index rows) {
  check.shape("out", out, {rows, weight.layout().inputs});
  check.dtype("out", out, weight.dtype());
  check.writable("out", out);
  check_apart(check, weight, "out", out);
}

template <class T>
void add_rows(const SelectedRowsView& input, const Panels& panels, T alpha, const ContextState& context) {
  const Matrix values = Matrix::of(input.values);
  const auto* ids = input.rows.data<Index>();
  const Index width = panels.width();
  // Threads split the inputs, so that each row still gets its updates in input order.
  const int threads = threads_for(context, static_cast<double>(input.values.size()), elements_per_thread / 8);
  parallel_ranges(context, threads, panels.layout.inputs, 1, [&](Index begin, Index end) {
    for (Index position = 0; position < input.rows.size(); ++position) {
      const Index id = ids[position * input.rows.strides()[0]];
      T* row = reinterpret_cast<T*>(panels.value(id, 0));
      const auto* update = static_cast<const T*>(values.from(position, 0).data);
      for (Index i = begin; i < end; ++i)
        row[i * width] = std::fma(alpha, update[i * values.column_stride], row[i * width]);
    }
  });
}

}  // namespace

void unpack(const PackedWeight& weight, const View& out, const Context& context) {
  if (is_shaped_as_kernel(out, weight)) return unpack_kernel(weight, out, context);
  const ContextState& state = state_of(context);
  const Trace trace(state, "unpack", out);
  check_output(Checks("unpack"), weight, out, weight.layout().outputs);
  if (out.size() == 0) return;
  if (!out.place().is_cpu()) return copy(cuda::matrix_of(weight), out, context);
  const Panels panels = panels_of(weight);
  const int threads = threads_for(state, static_cast<double>(out.size()), elements_per_thread);
  parallel_ranges(state, threads, out.shape(0), panels.width(), [&](Index begin, Index end) {
    for (Index row = begin; row < end; row += panels.width()) {
      read_rows(panels, row, std::min(panels.width(), end - row), Matrix::of(out).from(row, 0), state.isa);
    }
  });
}

void unpack_quantized(const PackedWeight& weight, const QuantizedParts& parts, const Context& context) {
  constexpr Checks check("unpack_quantized");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation());
  if (!format_of(weight.storage()).is_integer()) {
    fail(ErrorCode::invalid_argument, "unpack_quantized: the weight's storage is {}, which holds no integers",
         name_of(weight.storage()));
  }
  const Panels panels = panels_of(weight);
  const Index outputs = weight.layout().outputs;
  const auto check_part = [&](const char* name, const View& part, Index columns, DType dtype) {
    if (!part) return;
    check.shape(name, part, {outputs, columns});
    check.dtype(name, part, dtype);
    check.writable(name, part);
    check_apart(check, weight, name, part);
  };
  check_part("values", parts.values, weight.layout().inputs, panels.format().element);
  check_part("scales", parts.scales, panels.groups, DType::f32);
  check_part("zero_points", parts.zero_points, panels.groups, DType::i8);
  check_part("offsets", parts.offsets, panels.groups, DType::f32);
  const int threads = threads_for(state, static_cast<double>(weight.bytes().size()), elements_per_thread);
  parallel_ranges(state, threads, outputs, panels.width(), [&](Index begin, Index end) {
    for (Index row = begin; row < end; row += panels.width())
      read_quantized_panel(panels, row, parts, state.isa);
  });
}

void gather_rows(const PackedWeight& table, const ConstView& ids, const View& out, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "gather_rows", ids, out);
  constexpr Checks check("gather_rows");
  check_ids(check, "ids", ids, table.layout().outputs, state);
  check_output(check, table, out, ids.size());
  check.apart("ids", ids, "out", out);
  if (out.size() == 0) return;
  if (!out.place().is_cpu()) return cuda::gather_rows(cuda::matrix_of(table), ids, out, state);
  const Panels panels = panels_of(table);
  const int threads = threads_for(state, static_cast<double>(out.size()), elements_per_thread / 8);
  parallel_ranges(state, threads, ids.size(), 1, [&](Index begin, Index end) {
    for (Index position = begin; position < end; ++position) {
      read_rows(panels, ids.data<Index>()[position * ids.strides()[0]], 1, Matrix::of(out).from(position, 0),
                state.isa);
    }
  });
}

void add_to(const SelectedRowsView& input, PackedWeight& table, double alpha, const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, "add_to", input.values);
  constexpr Checks check("add_to");
  check_changeable(check.operation(), table);
  if (format_of(table.storage()).is_narrow()) {
    fail(ErrorCode::unsupported,
         "add_to: the weight's storage is {}, which would round each update; only f32 and f64 can be updated",
         name_of(table.storage()));
  }
  if (!table.place().is_cpu()) return add_to(input, cuda::matrix_of(table), alpha, context);
  check_selected_rows(check, input, state);
  if (const Dims shape{input.height, input.values.shape(1)}; shape != table.shape()) {
    fail(ErrorCode::shape_mismatch, "add_to: the rows are of a table {} but the weight is {}", shape,
         table.shape());
  }
  check.dtype("values", input.values, table.dtype());
  check_apart(check, table, "values", input.values);
  check_apart(check, table, "rows", input.rows);
  if (alpha == 0 || input.values.size() == 0) return;
  if (table.dtype() == DType::f64) return add_rows(input, panels_of(table), alpha, state);
  add_rows(input, panels_of(table), static_cast<float>(alpha), state);
}

}  // namespace oarlock
