// The steps of an LSTM or a GRU through time, which are too short to call one by one from Python.

#include <numeric>

#include "bridge.hpp"

namespace oarlock::python {
namespace {

/// One step of a batch. Each gate's values lie together, in PyTorch's order, so that all operands are flat.
class Cells {
 public:
  Cells(const View& hidden, float* room, const Context& context)
      : rows_(hidden.shape(0)),
        size_(hidden.shape(1)),
        hidden_(hidden.reshape({hidden.size()})),
        room_(room),
        context_(context) {}

  void advance_lstm(const View& from_input, const View& from_hidden, float* memory) const {
    add(by_gate(from_input), by_gate(from_hidden), view(room_, {4, rows_, size_}), context_);
    const View input = gate(0), forget = gate(1), update = gate(2), output = gate(3);
    const View cell = view(memory, {hidden_.size()});
    apply(Activation::sigmoid, gate(0, 2));
    apply(Activation::tanh, update);
    apply(Activation::sigmoid, output);
    mul(update, input, update, context_);
    mul(cell, forget, cell, context_);
    add(cell, update, cell, context_);
    activate(Activation::tanh, cell, hidden_, context_);
    mul(hidden_, output, hidden_, context_);
  }

  void advance_gru(const View& from_input, const View& from_hidden) const {
    const View given = by_gate(from_input), sums = by_gate(from_hidden), all = view(room_, {3, rows_, size_});
    const View keep = gate(1), update = gate(2);
    add(given.slice(0, 0, 2), sums.slice(0, 0, 2), all.slice(0, 0, 2), context_);
    apply(Activation::sigmoid, gate(0, 2));
    mul(sums.select(0, 2), all.select(0, 0), all.select(0, 2), context_);
    add(all.select(0, 2), given.select(0, 2), all.select(0, 2), context_);
    apply(Activation::tanh, update);
    sub(hidden_, update, hidden_, context_);
    mul(hidden_, keep, hidden_, context_);
    add(hidden_, update, hidden_, context_);
  }

 private:
  View by_gate(const View& rows) const {
    return rows.reshape({rows_, rows.shape(1) / size_, size_}).swap_axes(0, 1);
  }
  View gate(Index first, Index count = 1) const {
    return view(room_ + first * hidden_.size(), {count * hidden_.size()});
  }
  void apply(Activation activation, const View& values) const {
    activate(activation, values, values, context_);
  }

  Index rows_;
  Index size_;
  View hidden_;
  float* room_;
  const Context& context_;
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

  Tensor sums(DType::f32, {batch, width}), gates(DType::f32, {batch, width});
  Index done = 0;
  for (std::size_t step = 0; step < batch_sizes.size(); ++step) {
    const Index count = batch_sizes[backwards ? batch_sizes.size() - 1 - step : step];
    const Index first = backwards ? rows - done - count : done;
    const View active = states.slice(0, 0, count), results = y.slice(0, first, first + count);
    const View from_input = shares.slice(0, first, first + count),
               from_hidden = sums.view().slice(0, 0, count);
    linear(active, weight, from_hidden, options, context);
    const Cells batch_now(active, gates.data<float>(), context);
    cells ? batch_now.advance_lstm(from_input, from_hidden, cells.data<float>())
          : batch_now.advance_gru(from_input, from_hidden);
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
