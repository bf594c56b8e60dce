// Softmax, and reductions along an axis.

#include "kernels/rows/along_rows.hpp"
#include "oarlock/rows.hpp"
#include "oarlock/vector.hpp"
#include "ops/rows/row_walk.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using kernels::AlongRowKernels;
using RowKernel = decltype(AlongRowKernels::sum) AlongRowKernels::*;

constexpr double exponentials_per_thread = 8192;
constexpr double reduced_per_thread = 32768;

int checked_axis(const Checks& check, const ConstView& x, int axis) {
  if (axis < -x.rank() || axis >= x.rank())
    fail(ErrorCode::invalid_argument, "{}: axis is {} but x has shape {}", check.operation(), axis,
         x.shape());
  return axis < 0 ? axis + x.rank() : axis;
}

/// A view whose last axis is another's `axis`, after the rest in their order.
ConstView with_axis_last(const ConstView& view, int axis) {
  if (axis == view.rank() - 1) return view;
  Dims shape = without_axis(view.shape(), axis);
  Dims strides = without_axis(view.strides(), axis);
  shape.push_back(view.shape(axis));
  strides.push_back(view.stride(axis));
  return {view.data(), view.dtype(), shape, strides};
}

void run(RowKernel which, const ConstView& x, const ConstView& y, double elements_per_thread,
         const ContextState& context) {
  const auto kernel = kernels::along_row_kernels(context.isa, computed_as(x.dtype())).*which;
  const Index count = x.shape(-1);
  for_each_row<2>({x, y}, 1, elements_per_thread, context,
                  [&](const auto& rows) { kernel(rows[0], rows[1], count); });
}

void map_rows(const Checks& check, RowKernel kernel, const ConstView& x, const View& y, int axis,
              const Context& context) {
  const Trace trace(state_of(context), check.operation(), x, y);
  check_rows_of_floats(check, x);
  axis = checked_axis(check, x, axis);
  check_output_like(check, "y", y, x);
  if (y.size() > 0)
    run(kernel, with_axis_last(x, axis), with_axis_last(y, axis), exponentials_per_thread, state_of(context));
}

void reduce_rows(const Checks& check, RowKernel kernel, const ConstView& x, const View& y, int axis,
                 const Context& context) {
  const Trace trace(state_of(context), check.operation(), x, y);
  const DType computed = check_rows_of_floats(check, x);
  axis = checked_axis(check, x, axis);
  check.shape("y", y, without_axis(x.shape(), axis));
  check_like(check, "y", y, kernel == &AlongRowKernels::argmax ? DType::i64 : computed);
  check.writable("y", y);
  check.apart("x", x, "y", y);
  if (x.shape(axis) == 0 && kernel != &AlongRowKernels::sum)
    fail(ErrorCode::invalid_argument, "{}: axis {} of x is empty, so it has no largest element",
         check.operation(), axis);
  if (x.size() == 0) return fill(0, y, context);
  Dims shape = y.shape();
  Dims strides = y.strides();
  shape.push_back(1);
  strides.push_back(1);
  run(kernel, with_axis_last(x, axis), {y.data(), y.dtype(), shape, strides}, reduced_per_thread,
      state_of(context));
}

}  // namespace

void softmax(const ConstView& x, const View& y, int axis, const Context& context) {
  map_rows(Checks("softmax"), &AlongRowKernels::softmax, x, y, axis, context);
}

void log_softmax(const ConstView& x, const View& y, int axis, const Context& context) {
  map_rows(Checks("log_softmax"), &AlongRowKernels::log_softmax, x, y, axis, context);
}

void sum(const ConstView& x, const View& y, int axis, const Context& context) {
  reduce_rows(Checks("sum"), &AlongRowKernels::sum, x, y, axis, context);
}

void max(const ConstView& x, const View& y, int axis, const Context& context) {
  reduce_rows(Checks("max"), &AlongRowKernels::max, x, y, axis, context);
}

void argmax(const ConstView& x, const View& y, int axis, const Context& context) {
  reduce_rows(Checks("argmax"), &AlongRowKernels::argmax, x, y, axis, context);
}

}  // namespace oarlock
