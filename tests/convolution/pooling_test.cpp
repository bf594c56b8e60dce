#include <cmath>

#include "convolution/images.hpp"
#include "machines/digest.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Pooling);

struct Pooled {
  Values largest;
  Values averages;
};

Pooled reference_pooling(const ConstView& x, const Dims& shape, const PoolOptions& options) {
  const Values inputs = values_of(x);
  Dims window{1, 1};
  for (const Index taps : options.kernel) window.push_back(taps);
  Pooled pooled;
  for (Index at = 0; at < element_count(shape); ++at) {
    const Dims position = position_in(shape, at);
    double largest = -HUGE_VAL, sum = 0, count = 0;
    for (Index number = 0; number < pixels_in(window); ++number) {
      const Dims tap = position_in(window, number);
      Index met = at / pixels_in(shape);
      bool is_input = true, is_padded = true;
      for (int axis = 2; axis < shape.size(); ++axis) {
        const Index along = position[axis] * options.stride[axis - 2] +
                            tap[axis] * options.dilation[axis - 2] - options.padding[axis - 2];
        is_input &= along >= 0 && along < x.shape(axis);
        is_padded &= along < x.shape(axis) + options.end_padding[axis - 2];
        met = met * x.shape(axis) + along;
      }
      count += options.counts_padding ? is_padded : is_input;
      if (!is_input) continue;
      largest = std::max(largest, inputs[met]);
      sum += inputs[met];
    }
    pooled.largest.push_back(largest);
    pooled.averages.push_back(sum / count);
  }
  return pooled;
}

TEST_P(Pooling, RandomWindowsAreRightAndHaveTheSameBitsEverywhere) {
  std::string bytes;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    PoolOptions options{
        .dilation = {}, .padding = {}, .ceil_mode = seed % 2 == 0, .counts_padding = seed % 3 == 0};
    Dims input{dice.from(1, 2), dice.one_of({1, 5, 16, 70})};
    for (Index left = dice.one_of({1, 2, 2, 3}); left > 0; --left) {
      const Index taps = dice.from(1, 3), dilation = dice.one_of({1, 1, 2});
      options.kernel.push_back(taps);
      options.stride.push_back(dice.from(1, 3));
      options.dilation.push_back(dilation);
      options.padding.push_back(dice.from(0, taps - 1));
      options.end_padding.push_back(dice.from(0, taps - 1));
      input.push_back((taps - 1) * dilation + dice.from(2, left == 1 ? 12 : 3));
    }
    const Dims shape = pool_shape(input, options);
    const GuardedImage x(DType::f32, input, seed), y(DType::f32, shape, seed / 2);
    const ScatteredArray other_x(DType::f32, input, seed), other_y(DType::f32, shape, seed + 1);
    assign(x.view(), random_values(x.view().size(), seed));
    copy(x.view(), other_x);
    const Pooled expected = reference_pooling(x.view(), shape, options);
    for (const auto pool : {max_pool, average_pool}) {
      pool(x.view(), y.view(), options, context);
      EXPECT_TRUE(pool == max_pool ? holds(y.view(), expected.largest)
                                   : holds(y.view(), expected.averages, 1e-6));
      pool(other_x.view(), other_y, options, on(3));
      EXPECT_TRUE(same_bits(other_y.view(), y.view()));
      EXPECT_TRUE(other_y.gaps_are_untouched());
      bytes += bytes_in(Tensor::copy_of(y.view()));
    }
  }
  EXPECT_EQ(digest_of(bytes), "673b9d90ec1c2641");
}

TEST_P(Pooling, NanIsTheLargestAndPaddingNeverIs) {
  const Tensor x = tensor_of(DType::bf16, {1, 1, 5}, {-2, std::nan(""), 3, -HUGE_VAL, -HUGE_VAL});
  Tensor y(DType::bf16, {1, 1, 3});
  max_pool(x, y, {.kernel = 2, .padding = 1}, context);
  EXPECT_TRUE(holds(y, {-2, std::nan(""), -HUGE_VAL}));
}

TEST_P(Pooling, AHugeWindowCostsOnlyItsInputs) {
  const Tensor x = tensor_of(DType::f32, {1, 2, 4, 4, 4}, {1});
  Tensor y(DType::f32, {1, 2, 1, 1, 1});
  max_pool(x, y, {.kernel = 1 << 22, .padding = 1 << 21}, context);
  EXPECT_TRUE(holds(y, {1}));
  average_pool(x, y, {.kernel = 1 << 22, .padding = 1 << 21}, context);
  EXPECT_TRUE(holds(y, {0x1p-60}));
}

TEST(PoolingChecks, BadCallsAreRefusedAndWriteNothing) {
  const Tensor x = random_tensor(DType::f32, {1, 2, 4, 4}, 1);
  Tensor y = tensor_of(DType::f32, {1, 2, 2, 2}, {7});
  using enum ErrorCode;
  EXPECT_TRUE(refuses(invalid_argument, "kernel is []", [&] { max_pool(x, y, {}); }));
  EXPECT_TRUE(refuses(shape_mismatch, "reaches over 5", [&] { max_pool(x, y, {.kernel = 5}); }));
  EXPECT_TRUE(refuses(shape_mismatch, "must be [1, 2, 1, 1]", [&] { average_pool(x, y, {.kernel = 3}); }));
  EXPECT_TRUE(
      refuses(invalid_argument, "only padding", [&] { average_pool(x, y, {.kernel = 2, .padding = 2}); }));
  EXPECT_TRUE(refuses(shape_mismatch, "one to three axes", [&] { pool_shape({4, 4}, {.kernel = 2}); }));
  EXPECT_TRUE(refuses(overlap, "y overlaps x", [&] { max_pool(y, y, {.kernel = 1}); }));
  EXPECT_TRUE(holds(y, {7}));
}

}  // namespace
}  // namespace oarlock::test
