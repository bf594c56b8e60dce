// Experts, against `linear` on one choice at a time. tests/python checks them against float64.

#include <cmath>

#include "machines/digest.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;
constexpr Index experts = 5;

std::vector<PackedWeight> stack_of(Storage storage, Index outputs, Index inputs, unsigned seed) {
  std::vector<PackedWeight> weights;
  while (std::ssize(weights) < experts)
    weights.push_back(pack(random_tensor(DType::f32, {outputs, inputs}, seed++), {storage}));
  return weights;
}

/// Half go to one expert, and none to the last. Some are -1.
Tensor choices_of(DType dtype, Index tokens, Index choices) {
  Values indices = random_integers(tokens * choices, 1, -1, 2 * experts);
  for (double& index : indices) index = index >= experts - 1 ? 2 : index;
  return tensor_of(dtype, {tokens, choices}, indices);
}

/// Only the arithmetic of bf16 depends on the CPU.
Arithmetic arithmetic_for(Storage storage) {
  return storage == Storage::bf16 ? Arithmetic::full : traits_of(storage).arithmetic;
}

constexpr std::array storages{Storage::f32, Storage::bf16,  Storage::int4,
                              Storage::fp4, Storage::int16, Storage::f64};
constexpr std::array<std::array<Index, 3>, 6> sizes{
    {{1, 70, 96}, {1, 300, 256}, {23, 37, 530}, {70, 2, 40}, {9, 5, 0}, {3, 520, 256}}};

OARLOCK_TEST_ON_EACH_ISA(Mixtures);

TEST_P(Mixtures, EachChoiceHasTheBitsOfLinear) {
  unsigned seed = 0;
  for (const Storage storage : storages) {
    for (const auto [tokens, outputs, inputs] : sizes) {
      const std::vector weights = stack_of(storage, outputs, inputs, ++seed);
      const DType sums = weights[0].dtype(), dtype = sums == DType::f32 && seed % 3 == 0 ? DType::bf16 : sums;
      const bool has_own_rows = seed % 2 == 0;
      const ScatteredArray x(dtype, has_own_rows ? Dims{tokens, 3, inputs} : Dims{tokens, inputs}, seed),
          y(dtype, {tokens, 3, outputs}, seed + 1), bias(dtype, {experts, outputs}, seed + 2);
      for (const auto* array : {&x, &y, &bias}) assign(*array, random_values(array->view().size(), seed));
      const Tensor indices = choices_of(seed % 4 < 2 ? DType::i32 : DType::i64, tokens, 3);
      const Arithmetic arithmetic = arithmetic_for(storage);
      indexed_linear(
          x, weights, indices, y,
          {.bias = bias, .activation = Activation::gelu, .arithmetic = arithmetic, .ignore_index = -1},
          on(1 + seed % 5));

      Tensor expected = Tensor::zeros(dtype, {tokens, 3, outputs});
      const Values chosen = values_of(indices);
      for (Index choice = 0; choice < 3 * tokens; ++choice) {
        const auto expert = static_cast<Index>(chosen[choice]);
        if (expert < 0) continue;
        const View row = x.view().select(0, choice / 3);
        linear(
            has_own_rows ? row.select(0, choice % 3) : row, weights[expert],
            expected.view().select(0, choice / 3).select(0, choice % 3),
            {.bias = bias.view().select(0, expert), .activation = Activation::gelu, .arithmetic = arithmetic},
            context);
      }
      ASSERT_TRUE(same_bits(y, expected)) << seed;
      ASSERT_TRUE(y.gaps_are_untouched()) << seed;
    }
  }
}

struct Block {
  Block(Storage storage, Index tokens, Index hidden, Index width)
      : gate(stack_of(storage, hidden, width, 1)),
        up(stack_of(storage, hidden, width, 11)),
        down(stack_of(storage, width, hidden, 21)),
        dtype(gate[0].dtype()),
        x(random_tensor(dtype, {tokens, width}, 1)),
        indices(choices_of(DType::i32, tokens, 3)),
        scores(random_tensor(dtype, {tokens, 3}, 2)),
        biases(random_tensor(dtype, {experts, 2, hidden}, 3)),
        down_bias(random_tensor(dtype, {experts, width}, 4)),
        options{.arithmetic = arithmetic_for(storage),
                .gate_bias = biases.view().select(1, 0),
                .up_bias = biases.view().select(1, 1),
                .down_bias = down_bias,
                .ignore_index = -1} {}

  Tensor result(const Context& context) const {
    Tensor y(dtype, x.shape());
    gated_experts(x, {gate, up, down}, indices, scores, y, options, context);
    return y;
  }

  Tensor by_choices(const Context& context) const {
    Tensor y = Tensor::zeros(dtype, x.shape()), hidden(dtype, {biases.shape(2)}), term(dtype, {x.shape(1)});
    const Values chosen = values_of(indices), weights = values_of(scores);
    for (Index choice = 0; choice < indices.size(); ++choice) {
      const auto expert = static_cast<Index>(chosen[choice]);
      if (expert < 0) continue;
      const ConstView own = biases.view().select(0, expert);
      gated_linear(x.view().select(0, choice / 3), gate[expert], up[expert], hidden,
                   {.arithmetic = options.arithmetic,
                    .gate_bias = own.select(0, 0),
                    .up_bias = own.select(0, 1),
                    .clamp = options.clamp},
                   context);
      linear(hidden, down[expert], term,
             {.bias = down_bias.view().select(0, expert), .arithmetic = options.arithmetic}, context);
      scale(weights[choice], term, term, context);
      add(y.view().select(0, choice / 3), term, y.view().select(0, choice / 3), context);
    }
    return y;
  }

  std::vector<PackedWeight> gate, up, down;
  DType dtype;
  Tensor x, indices, scores, biases, down_bias;
  ExpertOptions options;
};

TEST_P(Mixtures, ATokenAddsItsChoicesInOrderInAnyBatch) {
  int turn = 0;
  for (const Storage storage : storages) {
    for (const auto [tokens, hidden, width] : sizes) {
      Block block(storage, tokens, hidden, width);
      if (++turn % 2 == 0) block.options.clamp = ClampedGate{.limit = 2};
      ASSERT_TRUE(same_bits(block.result(on(1 + turn % 7)), block.by_choices(context))) << turn;
    }
  }
}

TEST_P(Mixtures, OneWeightMayHoldGateAndUp) {
  Block block(Storage::f32, 11, 37, 24);
  block.options.clamp = ClampedGate{};
  const Tensor expected = block.result(context);
  for (const UpLayout layout : {UpLayout::second_half, UpLayout::interleaved}) {
    const int axis = layout == UpLayout::second_half ? 0 : 1;
    std::vector<PackedWeight> joined;
    for (Index expert = 0; expert < experts; ++expert) {
      Tensor both(DType::f32, axis == 0 ? Dims{2, 37, 24} : Dims{37, 2, 24});
      unpack(block.gate[expert], both.view().select(axis, 0));
      unpack(block.up[expert], both.view().select(axis, 1));
      joined.push_back(pack(view(both.data<float>(), {74, 24})));
    }
    const Tensor bias =
        tensor_of(DType::f32, {experts, 74}, values_of(axis == 0 ? block.biases.view() : block.biases.t()));
    const ScatteredArray y(DType::f32, expected.shape(), 1);
    gated_experts(block.x, {.gate = joined, .down = block.down}, block.indices, block.scores, y,
                  {.gate_bias = bias,
                   .down_bias = block.down_bias,
                   .clamp = ClampedGate{},
                   .up_layout = layout,
                   .ignore_index = -1},
                  on(2));
    EXPECT_TRUE(same_bits(y, expected));
  }
}

TEST_P(Mixtures, KeepTheirBitsInEveryRelease) {
  Block block(Storage::fp4, 12, 70, 96);
  std::string bytes = bytes_in(block.result(context));
  block.options.clamp = ClampedGate{.limit = 3};
  EXPECT_EQ(digest_of(bytes + bytes_in(block.result(context))), "5e15244b82c41eeb");
}

TEST(Routers, AWrongCallWritesNothing) {
  Block block(Storage::f32, 4, 8, 16);
  Tensor y = tensor_of(DType::f32, {4, 16}, {7}), each = tensor_of(DType::f32, {4, 3, 8}, {7});
  const auto mix = [&](const Experts& weights, const ExpertOptions& options) {
    return
        [&, weights, options] { gated_experts(block.x, weights, block.indices, block.scores, y, options); };
  };
  const Experts all{block.gate, block.up, block.down};
  for (const int index : {-1, 5, INT32_MIN}) {
    assign(block.indices, {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 1.0 * index});
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, "choice 2 of token 3", mix(all, {})));
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, "there are 5 experts",
                        [&] { indexed_linear(block.x, block.gate, block.indices, each); }));
  }
  assign(block.indices, {0});
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "down has 5 experts of [8, 16]",
                      mix({block.gate, block.up, block.up}, {})));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "up has 4 experts",
                      mix({block.gate, std::span(block.up).first(4), block.down}, {})));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "up has no experts",
                      mix({.gate = block.gate, .down = block.down}, {})));
  EXPECT_TRUE(
      refuses(ErrorCode::invalid_argument, "is given too", mix(all, {.up_layout = UpLayout::interleaved})));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "does not run on f32",
                      mix(all, {.arithmetic = Arithmetic::int8})));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "limit", mix(all, {.clamp = ClampedGate{.limit = NAN}})));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "silu",
                      mix(all, {.activation = Activation::relu, .clamp = ClampedGate{}})));
  block.up[3] = pack(block.x);
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "expert 3 of up is [4, 16]", mix(all, {})));
  EXPECT_TRUE(holds(y, {7}) && holds(each, {7}));
}

TEST(Routers, TopKRanksNanFirstAndEqualsInOrder) {
  const Tensor x = tensor_of(DType::bf16, {2, 6}, {1, 3, NAN, 3, -INFINITY, NAN, 0, -0.0, 0, -1, 0, 0});
  Tensor values(DType::f32, {2, 4}), indices(DType::i64, {2, 4});
  top_k(x, values, indices);
  EXPECT_TRUE(holds(values, {NAN, NAN, 3, 3, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(indices, {2, 5, 1, 3, 0, 1, 2, 4}));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "k is 4",
                      [&] { top_k(x.view().slice(1, 0, 3), values, indices); }));
}

}  // namespace
}  // namespace oarlock::test
