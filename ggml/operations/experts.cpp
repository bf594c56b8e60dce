// MUL_MAT_ID: each token's rows, times the experts that it chose.

#include <fmt/format.h>

#include <cstring>
#include <numeric>
#include <stdexcept>

#include "matrices.hpp"
#include "oarlock/linear.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

struct Choice {
  const std::byte* x;
  std::byte* y;
};

/// A batch's choices, sorted by expert.
class Routing {
 public:
  /// Writes zeros for the choices of -1, which are skipped.
  Routing(const Node& product, const Node& y) : starts_(product.src[0]->ne[2] + 2) {
    const Node &x = *product.src[1], &ids = *product.src[2];
    const Index experts = product.src[0]->ne[2];
    const auto for_each_choice = [&](const auto& use) {
      for (Index token = 0; token < ids.ne[1]; ++token) {
        for (Index slot = 0; slot < ids.ne[0]; ++slot)
          use(index_in(ids, slot, token),
              Choice{address_in(x, slot % x.ne[1], token), address_in(y, slot, token)});
      }
    };
    for_each_choice([&](Index expert, const Choice&) {
      if (expert < -1 || expert >= experts)
        throw std::out_of_range(fmt::format("{} chooses expert {} of {}", product.name, expert, experts));
      if (expert >= 0) ++starts_[expert + 2];
    });
    // Each expert's entry is one place late, and filling its choices moves it to the start of the next.
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    choices_.resize(starts_.back());
    for_each_choice([&](Index expert, const Choice& choice) {
      if (expert >= 0) choices_[starts_[expert + 1]++] = choice;
      if (expert < 0) std::memset(choice.y, 0, y.ne[0] * sizeof(float));
    });
    for (Index expert = 0; expert < experts; ++expert) {
      if (!choices_of(expert).empty()) busiest_first.push_back(expert);
    }
    std::ranges::sort(busiest_first, std::greater(), [&](Index expert) { return choices_of(expert).size(); });
  }

  std::span<const Choice> choices_of(Index expert) const {
    return {choices_.data() + starts_[expert], choices_.data() + starts_[expert + 1]};
  }

  std::vector<Index> busiest_first;

 private:
  std::vector<Index> starts_;
  std::vector<Choice> choices_;
};

/// Calls `layer(expert, x, y, context)` on the rows that chose each expert.
template <class Layer>
void run_experts(const Node& product, const Node& y, Workspace& work, const Layer& layer) {
  // Low enough to stay in the L2 cache between the copies and the product.
  constexpr Index tallest_band = 192;
  const Routing routing(product, y);
  const Index inputs = product.src[1]->ne[0], outputs = y.ne[0];
  work.share(std::ssize(routing.busiest_first), [&](Index item, Worker& worker) {
    const Index expert = routing.busiest_first[item];
    const std::span choices = routing.choices_of(expert);
    if (choices.size() == 1) {
      return layer(expert, ConstView(choices[0].x, DType::f32, {inputs}),
                   View(choices[0].y, DType::f32, {outputs}), worker.context);
    }
    const Index count = std::ssize(choices), bands = (count + tallest_band - 1) / tallest_band;
    for (Index band = 0; band < bands; ++band) {
      const Index first = count * band / bands, rows = count * (band + 1) / bands - first;
      float* in = worker.floats(rows * (inputs + outputs));
      float* out = in + rows * inputs;
      for (Index row = 0; row < rows; ++row)
        std::memcpy(in + row * inputs, choices[first + row].x, inputs * sizeof(float));
      layer(expert, view(in, {rows, inputs}), view(out, {rows, outputs}), worker.context);
      for (Index row = 0; row < rows; ++row)
        std::memcpy(choices[first + row].y, out + row * outputs, outputs * sizeof(float));
    }
  });
}

Step plan_gated_experts(const Node& glu, Activation activation) {
  const Node &gate = *glu.src[0], &up = *glu.src[1];
  return {[&, activation, gates = Matrices(*gate.src[0]), ups = Matrices(*up.src[0])](Workspace& work) {
            const GatedOptions options{.activation = activation, .arithmetic = arithmetic_of(gate)};
            run_experts(gate, glu, work,
                        [&](Index expert, const ConstView& x, const View& y, const Context& on) {
                          gated_linear(x, gates.at(expert, on), ups.at(expert, on), y, options, on);
                        });
          },
          3, true};
}

}  // namespace

Step plan_experts(const Ahead& ahead) {
  const Node &node = ahead[0], &x = *node.src[1];
  if (!can_pack(*node.src[0]) || !is_f32(x) || !has_whole_rows(x) || !is_f32(node)) return {};
  if (const auto activation = fused_gate(ahead)) return plan_gated_experts(ahead[2], *activation);
  return {[&node, weights = Matrices(*node.src[0])](Workspace& work) {
            const LinearOptions options{.arithmetic = arithmetic_of(node)};
            run_experts(node, node, work,
                        [&](Index expert, const ConstView& in, const View& y, const Context& on) {
                          linear(in, weights.at(expert, on), y, options, on);
                        });
          },
          1, true};
}

}  // namespace oarlock::ggml
