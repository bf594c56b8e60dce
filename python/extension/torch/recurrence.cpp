// The steps of an LSTM or a GRU through time, which are too short to call one by one from Python.

#include <numeric>

#include "bridge.hpp"

namespace oarlock::python {
namespace {

/// One sequence at one step. Its gates are in PyTorch's order.
struct Cell {
  void advance_lstm(float* memory) const {
    const View input = sum(0), forget = sum(1), update = sum(2), output = sum(3), cell = view(memory, {size});
    add(sum(0, 4), given(0, 4), sum(0, 4), context);
    apply(Activation::sigmoid, sum(0, 2));
    apply(Activation::tanh, update);
    apply(Activation::sigmoid, output);
    mul(update, input, update, context);
    mul(cell, forget, cell, context);
    add(cell, update, cell, context);
    activate(Activation::tanh, cell, hidden, context);
    mul(hidden, output, hidden, context);
  }

  void advance_gru() const {
    const View reset = sum(0), keep = sum(1), update = sum(2);
    add(sum(0, 2), given(0, 2), sum(0, 2), context);
    apply(Activation::sigmoid, sum(0, 2));
    mul(update, reset, update, context);
    add(update, given(2), update, context);
    apply(Activation::tanh, update);
    sub(hidden, update, hidden, context);
    mul(hidden, keep, hidden, context);
    add(hidden, update, hidden, context);
  }

  View sum(Index gate, Index gates = 1) const { return view(from_hidden + gate * size, {gates * size}); }
  ConstView given(Index gate, Index gates = 1) const {
    return view(from_input + gate * size, {gates * size});
  }
  void apply(Activation activation, const View& values) const {
    activate(activation, values, values, context);
  }

  Index size;
  const float* from_input;
  float* from_hidden;
  View hidden;
  const Context& context;
};

void check_rows(const char* name, const ConstView& rows, const Dims& shape) {
  if (rows.shape() != shape || !rows.is_contiguous())
    throw Error(ErrorCode::shape_mismatch, std::string(name) + " does not fit the layer and its batch");
}

/// `inputs` holds the inputs' share of the gates, step after step, for as many of the first sequences as
/// `batch_sizes` says. `hidden`, and an LSTM's `memory`, go from the first state to the last.
void recur(int threads, nb::handle inputs, const Numbers& batch_sizes, const PackedWeight& weight,
           nb::handle bias, std::string_view arithmetic, bool backwards, nb::handle hidden, nb::handle memory,
           nb::handle outputs) {
  const View shares = tensor(inputs), states = tensor(hidden), cells = tensor(memory), y = tensor(outputs);
  const Index size = weight.layout().inputs, width = (cells ? 4 : 3) * size, batch = states.shape(0);
  const Index rows = std::accumulate(batch_sizes.begin(), batch_sizes.end(), Index{0});
  check_rows("the input", shares, {rows, width});
  check_rows("the hidden state", states, {batch, size});
  if (cells) check_rows("the cell state", cells, {batch, size});
  const LinearOptions options{.bias = tensor(bias), .arithmetic = arithmetic_named(arithmetic)};
  const Context& context = context_on(threads);
  const Unlocked unlocked;

  Tensor sums(DType::f32, {batch, width});
  Index done = 0;
  for (std::size_t step = 0; step < batch_sizes.size(); ++step) {
    const Index count = batch_sizes[backwards ? batch_sizes.size() - 1 - step : step];
    const Index first = backwards ? rows - done - count : done;
    const View active = states.slice(0, 0, count), results = y.slice(0, first, first + count);
    linear(active, weight, sums.view().slice(0, 0, count), options, context);
    for (Index row = 0; row < count; ++row) {
      const Cell cell{size, shares.data<float>() + (first + row) * width, sums.data<float>() + row * width,
                      active.select(0, row), context};
      cells ? cell.advance_lstm(cells.data<float>() + row * size) : cell.advance_gru();
    }
    copy(active, results, context);
    done += count;
  }
}

}  // namespace

void bind_recurrence(nb::module_& module) {
  define(module, "torch_recur", &recur, "threads", "inputs", "batch_sizes", "weight", "bias", "arithmetic",
         "backwards", "hidden", "memory", "outputs");
}

}  // namespace oarlock::python
