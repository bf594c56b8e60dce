#include "oarlock/experts.hpp"

#include <algorithm>
#include <cstring>

#include "ops/experts/stack.hpp"
#include "ops/layer.hpp"
#include "product/driver.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

/// What the results of a band of tokens may take. Each band reads the weights again.
constexpr Index most_band_bytes = Index{256} << 20;
constexpr double mixed_per_thread = 32768;

Dims with_last(const Dims& shape, int axes, Index last) {
  Dims result(std::span(shape.begin(), static_cast<std::size_t>(axes)));
  result.push_back(last);
  return result;
}

void check_routed(const Checks& check, const ConstView& x, const ConstView& indices, const View& y) {
  check.given("indices", indices);
  check.rank_at_least("indices", indices, 1);
  if (indices.dtype() != DType::i32) check.dtype("indices", indices, DType::i64);
  check.given("y", y);
  check.on_cpu(y.place());
  check.writable("y", y);
  check.apart("indices", indices, "y", y);
  check.apart("x", x, "y", y);
}

/// The rows of a view that has one for each token or for each choice. The routing is of the choices from
/// `first`.
RoutedRows routed(const ConstView& view, const ConstView& indices, const Routing& routing, Index first,
                  Arena& arena) {
  const int axes = view.rank() - 1;
  const Index choices_of_row = axes == indices.rank() ? 1 : indices.shape(-1);
  auto* offsets = arena.take<Index>(std::ssize(routing.choice_of_row));
  std::ranges::transform(routing.choice_of_row, offsets, [&](Index choice) {
    return offset_in(view, axes, (first + choice) / choices_of_row);
  });
  return {Matrix::of(view, 2, 0, view.shape(-1), view.stride(-1)), offsets};
}

Matrix row_at(const ConstView& view, Index position) {
  return Matrix::of(view, 1, 0, view.shape(-1), view.stride(-1))
      .moved(offset_in(view, view.rank() - 1, position));
}

void clear(const Matrix& row, Index count) {
  for (Index column = 0; column < count; ++column)
    std::memset(row.from(0, column).data, 0, size_of(row.dtype));
}

/// A checked call of `gated_experts`.
class ExpertBlock {
 public:
  ExpertBlock(const Checks& check, const ConstView& x, const Experts& experts, const ConstView& indices,
              const ConstView& scores, const View& y, const ExpertOptions& options,
              const ContextState& context, Arena& arena)
      : x_(x),
        indices_(indices),
        scores_(scores),
        y_(y),
        context_(context),
        up_layout_(options.up_layout),
        function_(checked_gate(check, options.activation, options.clamp)),
        gate_(check, "gate", experts.gate, options.gate_bias, options.arithmetic, y, context.isa, arena),
        down_(check, "down", experts.down, options.down_bias, options.arithmetic, y, context.isa, arena),
        sums_(gate_.first().dtype()),
        experts_(experts.gate.size()) {
    if (up_layout_ > UpLayout::interleaved)
      fail(ErrorCode::invalid_argument, "gated_experts: {} is no up_layout", static_cast<int>(up_layout_));
    if (up_layout_ == UpLayout::separate) {
      up_.emplace(check, "up", experts.up, options.up_bias, options.arithmetic, y, context.isa, arena);
      check_fits("up", experts.up, gate_.first().shape());
    } else if (experts.up.size() > 0 || options.up_bias) {
      fail(ErrorCode::invalid_argument,
           "gated_experts: up_layout says that the gate holds up, but up or its bias is given too");
    } else if (gate_.outputs() % 2 != 0) {
      fail(ErrorCode::shape_mismatch,
           "gated_experts: the gate holds up too, but has {} outputs, an odd number", gate_.outputs());
    }
    check_fits("down", experts.down, {down_.outputs(), gate_.outputs() / (up_ ? 1 : 2)});
    check.shape("x", x, with_last(indices.shape(), indices.rank() - 1, gate_.inputs()));
    check.shape("y", y, with_last(indices.shape(), indices.rank() - 1, down_.outputs()));
    check.shape("scores", scores, indices.shape());
    check_activations(check, "x", x, gate_.first());
    check_activations(check, "scores", scores, gate_.first());
    check.apart("scores", scores, "y", y);
    choices_ = checked_choices(check, indices, experts_, options.ignore_index, arena);
  }

  void run() {
    if (y_.size() == 0) return;
    const Index tokens = y_.size() / down_.outputs();
    const Index token_bytes = indices_.shape(-1) * (gate_.outputs() + down_.outputs()) * bytes_of(sums_);
    const Index bands =
        ceil_div(tokens, std::max<Index>(most_band_bytes / std::max<Index>(token_bytes, 1), 1));
    for (Index band = 0; band < bands; ++band)
      run_band(even_split(tokens, bands, band), even_split(tokens, bands, band + 1));
  }

 private:
  void check_fits(const char* name, const WeightStack& weights, const Dims& shape) const {
    if (weights.size() != experts_ || weights[0]->shape() != shape) {
      fail(ErrorCode::shape_mismatch, "gated_experts: {} has {} experts of {}, but the gate needs {} of {}",
           name, weights.size(), weights[0]->shape(), experts_, shape);
    }
  }

  void run_band(Index first_token, Index end) {
    const Index each = indices_.shape(-1);
    Arena arena;
    const Routing routing(choices_.subspan(first_token * each, (end - first_token) * each), experts_, arena);
    const Index rows = std::ssize(routing.choice_of_row), groups = std::ssize(routing.groups);
    const RoutedRows x = routed(x_, indices_, routing, first_token * each, arena);
    const RoutedRows hidden{padded_matrix(arena, sums_, rows, gate_.outputs())},
        results{padded_matrix(arena, sums_, rows, down_.outputs())};
    gate_.choose(routing, arena);
    if (up_) up_->choose(routing, arena);
    down_.choose(routing, arena);

    multiply_native(
        JobsFrom(groups,
                 [&](Index group) {
                   return Job{.product = gate_.product(group, x, hidden),
                              .factor = up_ ? std::optional(up_->as_factor(group, function_)) : std::nullopt};
                 }),
        context_);
    if (!up_) apply_gate(hidden.matrix, rows);
    multiply_native(
        JobsFrom(groups, [&](Index group) { return Job{.product = down_.product(group, hidden, results)}; }),
        context_);
    const int threads = threads_for(context_, static_cast<double>(rows * down_.outputs()), mixed_per_thread);
    parallel_ranges(context_, threads, end - first_token, 1, [&](Index begin, Index last) {
      for (Index token = begin; token < last; ++token)
        mix(first_token + token, routing.row_of_choice.subspan(token * each, each), results.matrix);
    });
  }

  /// Where one weight gave both factors. The results take the first half of each row.
  void apply_gate(const Matrix& both, Index rows) const {
    const Index hidden = down_.inputs();
    const auto gate = kernels::gating_kernels(context_.isa, sums_).gate;
    const int threads = threads_for(context_, static_cast<double>(rows * hidden), mixed_per_thread / 4);
    parallel_ranges(context_, threads, rows, 1, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        const void* up = up_layout_ == UpLayout::second_half ? both.from(row, hidden).data : nullptr;
        gate(function_, both.from(row, 0).data, up, both.from(row, 0).data, hidden);
      }
    });
  }

  /// Adds up one token's results.
  void mix(Index token, std::span<const Index> rows, const Matrix& results) const {
    Arena arena;
    const Index each = std::ssize(rows), outputs = down_.outputs();
    auto* terms = arena.take<const void*>(each);
    const Matrix weights = padded_matrix(arena, sums_, 1, each), y = row_at(y_, token);
    Index count = 0;
    for (Index choice = 0; choice < each; ++choice) {
      if (rows[choice] < 0) continue;
      copy_matrix(context_.isa, row_at(scores_, token).from(0, choice), weights.from(0, count), 1, 1);
      terms[count++] = results.from(rows[choice], 0).data;
    }
    if (count == 0) return clear(y, outputs);
    const bool writes_y = y.dtype == sums_ && y.column_stride == 1;
    const Matrix sum = writes_y ? y : padded_matrix(arena, sums_, 1, outputs);
    kernels::gating_kernels(context_.isa, sums_).add_weighted(terms, weights.data, count, sum.data, outputs);
    if (!writes_y) copy_matrix(context_.isa, sum, y, 1, outputs);
  }

  const ConstView &x_, &indices_, &scores_;
  const View& y_;
  const ContextState& context_;
  UpLayout up_layout_;
  kernels::Gate function_;
  CheckedStack gate_, down_;
  std::optional<CheckedStack> up_;
  DType sums_;
  Index experts_;
  std::span<const Index> choices_;
};

}  // namespace

void indexed_linear(const ConstView& x, const WeightStack& weights, const ConstView& indices, const View& y,
                    const IndexedOptions& options, const Context& context) {
  constexpr Checks check("indexed_linear");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), x, y);
  check_routed(check, x, indices, y);
  check_activation(check, options.activation);
  Arena arena;
  CheckedStack stack(check, "weights", weights, options.bias, options.arithmetic, y, state.isa, arena);
  check.rank("y", y, indices.rank() + 1);
  check.shape("y", y, with_last(indices.shape(), indices.rank(), stack.outputs()));
  check.shape(
      "x", x,
      with_last(indices.shape(), indices.rank() - (x.rank() > indices.rank() ? 0 : 1), stack.inputs()));
  check_activations(check, "x", x, stack.first());
  const std::span choices = checked_choices(check, indices, weights.size(), options.ignore_index, arena);
  if (y.size() == 0) return;

  const Routing routing(choices, weights.size(), arena);
  const RoutedRows from = routed(x, indices, routing, 0, arena), to = routed(y, indices, routing, 0, arena);
  stack.choose(routing, arena);
  multiply_native(JobsFrom(std::ssize(routing.groups),
                           [&](Index group) {
                             return Job{.product = stack.product(group, from, to, options.activation)};
                           }),
                  state);
  for (Index choice = 0; choice < std::ssize(choices); ++choice) {
    if (choices[choice] < 0) clear(row_at(y, choice), stack.outputs());
  }
}

void gated_experts(const ConstView& x, const Experts& experts, const ConstView& indices,
                   const ConstView& scores, const View& y, const ExpertOptions& options,
                   const Context& context) {
  constexpr Checks check("gated_experts");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), x, y);
  check_routed(check, x, indices, y);
  Arena arena;
  ExpertBlock(check, x, experts, indices, scores, y, options, state, arena).run();
}

}  // namespace oarlock
