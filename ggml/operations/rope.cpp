#include <cmath>

#include "oarlock/rows.hpp"
#include "oarlock/vector.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

/// A ROPE node's parameters.
struct Rope {
  explicit Rope(const Node& node)
      : size(node.op_params[1]),
        mode(node.op_params[2]),
        trained_context(node.op_params[4]),
        base(float_parameter(node, 5)),
        frequency_scale(float_parameter(node, 6)),
        yarn_mix(float_parameter(node, 7)),
        magnitude(float_parameter(node, 8)),
        fast_turns(float_parameter(node, 9)),
        slow_turns(float_parameter(node, 10)),
        sections{node.op_params[11], node.op_params[12], node.op_params[13], node.op_params[14]},
        offset(node.op_params[15]) {}

  Index pairs() const { return mode == GGML_ROPE_TYPE_VISION ? size : size / 2; }

  /// Which of a token's four positions turns a pair, and the power of the base that the pair takes.
  std::pair<int, Index> place_of(Index pair) const {
    if ((mode & GGML_ROPE_TYPE_MROPE) == 0) return {0, pair};
    Index sector = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
    if (mode == GGML_ROPE_TYPE_IMROPE) return {sector < 3 * sections[sector % 3] ? sector % 3 : 3, pair};
    int section = 0;
    while (sector >= sections[section]) sector -= sections[section++];
    return {section, mode == GGML_ROPE_TYPE_VISION ? sector : pair};
  }

  int size, mode, trained_context;
  float base, frequency_scale, yarn_mix, magnitude, fast_turns, slow_turns;
  std::array<int, 4> sections;
  int offset;
};

/// Oarlock's own, which unlike the C library's is the same on every machine.
double logarithm_of(double x) {
  log(view(&x, {}), view(&x, {}), one_thread());
  return x;
}

Shared::Frequencies find_frequencies(const Node& node) {
  const Rope rope(node);
  std::vector<double> powers(rope.pairs());
  const double step = -2 * logarithm_of(rope.base) / rope.size;
  for (Index pair = 0; pair < rope.pairs(); ++pair) powers[pair] = step * static_cast<double>(pair);
  exp(view(powers), view(powers), one_thread());

  // YaRN scales the slow pairs, keeps the fast ones, and blends those between these two.
  std::array<float, 2> blended{};
  ggml_rope_yarn_corr_dims(rope.size, rope.trained_context, rope.base, rope.fast_turns, rope.slow_turns,
                           ggml_rope_get_truncate(&node), blended.data());
  Shared::Frequencies found{std::to_array(node.op_params), node.src[2], {}, rope.magnitude};
  if (rope.yarn_mix != 0) found.magnitude *= static_cast<float>(1 - 0.1 * logarithm_of(rope.frequency_scale));
  for (Index pair = 0; pair < rope.pairs(); ++pair) {
    const double ramp = (static_cast<double>(pair) - blended[0]) / std::max(blended[1] - blended[0], 0.001F);
    const double kept = rope.yarn_mix == 0 ? 0 : rope.yarn_mix * (1 - std::clamp(ramp, 0.0, 1.0));
    const float factor = found.factors != nullptr ? static_cast<const float*>(found.factors->data)[pair] : 1;
    const auto [section, power] = rope.place_of(pair);
    found.radians[section].resize(rope.pairs());
    found.radians[section][pair] = powers[power] / factor * (rope.frequency_scale * (1 - kept) + kept);
  }
  return found;
}

const Shared::Frequencies& frequencies_of(const Node& node, Shared& shared) {
  for (const Shared::Frequencies& known : shared.frequencies) {
    if (known.factors == node.src[2] && std::ranges::equal(known.parameters, node.op_params)) return known;
  }
  return shared.frequencies.emplace_back(find_frequencies(node));
}

void run_rope(const Node& node, Shared& shared, const Context& context) {
  const Rope rope(node);
  const Shared::Frequencies& frequencies = frequencies_of(node, shared);
  const Index tokens = node.ne[2];
  const auto* positions = static_cast<const std::int32_t*>(node.src[1]->data);
  shared.positions.assign(positions, positions + tokens);

  View x = view_of(*node.src[0]), y = view_of(node);
  if (rope.offset != 0) {
    copy(x.slice(3, 0, rope.offset), y.slice(3, 0, rope.offset), context);
    x = x.slice(3, rope.offset, node.ne[0]);
    y = y.slice(3, rope.offset, node.ne[0]);
  }
  // Each pass turns one section's pairs, and the others by exactly nothing.
  for (Index section = 0; section < std::ssize(frequencies.radians); ++section) {
    if (frequencies.radians[section].empty()) continue;
    oarlock::rope(std::exchange(x, y), view(positions + section * tokens, {tokens, 1}), y,
                  {.frequencies = view(frequencies.radians[section]),
                   .interleaved = rope.mode == GGML_ROPE_TYPE_NORMAL},
                  context);
  }
  if (frequencies.magnitude == 1) return;
  const View turned = y.slice(3, 0, 2 * rope.pairs());
  scale(frequencies.magnitude, turned, turned, context);
}

}  // namespace

Step plan_rope(const Node& node, const std::shared_ptr<Shared>& shared) {
  const Rope rope(node);
  constexpr std::array modes{GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX, GGML_ROPE_TYPE_MROPE,
                             GGML_ROPE_TYPE_IMROPE, GGML_ROPE_TYPE_VISION};
  // Halves would be rounded a second time when they were scaled.
  const bool is_scaled = rope.magnitude != 1 || rope.yarn_mix != 0;
  if (!is_float(node) || (is_scaled && !is_f32(node)) || !are_same_or_apart(*node.src[0], node) ||
      std::ranges::count(modes, rope.mode) == 0 || rope.pairs() == 0 || !(rope.base >= 1))
    return {};
  return {[&node, shared](Workspace& work) { run_rope(node, *shared, work.context); }};
}

}  // namespace oarlock::ggml
