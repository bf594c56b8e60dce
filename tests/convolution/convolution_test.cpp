#include <cmath>

#include "convolution/images.hpp"
#include "machines/digest.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Convolution);

struct Layer {
  Dims x;
  Dims weight;
  ConvolutionPackOptions packing = {};
  ConvolutionOptions options = {};
};

void convolve(const ConstView& x, const PackedWeight& weight, const View& y,
              const ConvolutionOptions& options, const Context& context) {
  (weight.layout().kernel.is_transposed ? convolution_transposed : convolution)(x, weight, y, options,
                                                                                context);
}

Layer random_layer(unsigned seed) {
  Dice dice(seed);
  const auto axes = dice.one_of({1, 2, 2, 2, 3});
  const bool is_depthwise = seed % 3 == 0, transposed = seed % 4 == 1;
  const Index groups = is_depthwise ? dice.one_of({1, 5, 16, 37, 72}) : dice.one_of({1, 1, 2, 3});
  const Index inputs = is_depthwise ? 1 : dice.one_of({1, 3, 7, 32, 36});
  const Index outputs = is_depthwise ? 1 : dice.one_of({1, 2, 16, 21, 35, 83}) / groups + 1;
  Layer layer{.x = {dice.from(1, 2), groups * inputs},
              .weight = transposed ? Dims{groups * inputs, outputs} : Dims{groups * outputs, inputs},
              .packing = {.storage = dice.one_of(
                              {Storage::f32, Storage::bf16, Storage::f16, Storage::int16, Storage::int8}),
                          .groups = groups,
                          .transposed = transposed},
              .options = {.stride = {}, .dilation = {}, .padding = {}, .output_padding = {}}};
  ConvolutionOptions& options = layer.options;
  options.activation = static_cast<Activation>(dice.from(0, static_cast<Index>(last_activation)));
  if (traits_of(layer.packing.storage).is_integer && dice.from(0, 3) > 0)
    options.arithmetic = traits_of(layer.packing.storage).arithmetic;
  for (int axis = 0; axis < axes; ++axis) {
    const bool is_long = axis == axes - 1 && (is_depthwise || axes == 1);
    const Index taps = is_long ? dice.one_of({1, 2, 3, 3, 5, 7}) : dice.from(1, 3);
    const Index dilation = dice.one_of({1, 1, 1, 2, 5}), reach = (taps - 1) * dilation + 1;
    const Index before = dice.one_of<Index>({0, reach / 2, reach / 2, reach + 1}),
                after = dice.one_of<Index>({0, before, 1});
    const Index stride = dice.one_of({1, 1, 2, axes == 3 ? 2 : 3}),
                extra = transposed ? dice.from(0, stride - 1) : 0;
    const Index least =
        transposed ? ceil_div(before + after - reach + 1, stride) + 1 : reach - before - after;
    layer.x.push_back(std::max<Index>(least, 1) + dice.from(0, is_long ? 24 : 8 / axes));
    layer.weight.push_back(taps);
    options.stride.push_back(stride);
    options.dilation.push_back(dilation);
    options.padding.push_back(before);
    options.end_padding.push_back(after);
    options.output_padding.push_back(extra);
  }
  return layer;
}

/// Each pixel of the coarser image meets a patch of the finer, which is y if the layer is transposed.
Values reference_sums(const Layer& layer, const Values& x, const Values& weight, const Dims& shape_of_y) {
  const bool transposed = layer.packing.transposed;
  const Dims &coarse = transposed ? layer.x : shape_of_y, &fine = transposed ? shape_of_y : layer.x;
  const Index taps = pixels_in(layer.weight), coarse_pixels = pixels_in(coarse),
              fine_pixels = pixels_in(fine);
  const ConvolutionOptions& options = layer.options;
  Values y(element_count(shape_of_y));
  for (Index pair = 0; pair < coarse_pixels * taps; ++pair) {
    const Dims position = position_in(coarse, pair / taps), tap = position_in(layer.weight, pair % taps);
    Index met = 0;
    for (int axis = 2; axis < coarse.size() && met >= 0; ++axis) {
      const Index along = position[axis] * options.stride[axis - 2] + tap[axis] * options.dilation[axis - 2] -
                          options.padding[axis - 2];
      met = along < 0 || along >= fine[axis] ? -1 : met * fine[axis] + along;
    }
    for (Index row = 0; met >= 0 && row < coarse[0] * coarse[1]; ++row) {
      const Index channel = row % coarse[1], width = layer.weight[1];
      const Index first = row / coarse[1] * fine[1] + channel / (coarse[1] / layer.packing.groups) * width;
      for (Index other = 0; other < width; ++other) {
        const Index in_coarse = row * coarse_pixels + pair / taps,
                    in_fine = (first + other) * fine_pixels + met;
        y[transposed ? in_fine : in_coarse] +=
            x[transposed ? in_coarse : in_fine] * weight[(channel * width + other) * taps + pair % taps];
      }
    }
  }
  return y;
}

/// Operands are under 1, so this bounds the error of a sum of so many.
double tolerance_of(Storage storage, Index depth) {
  const double each = storage == Storage::f32                                ? 1e-6
                      : storage == Storage::int8 || storage == Storage::bf16 ? 1e-2
                                                                             : 8e-4;
  return each * std::sqrt(static_cast<double>(depth + 1));
}

/// Checks a layer against the reference, and then its bits in other layouts, on threads, and image by image.
std::string checked_result(const Layer& layer, unsigned seed, const Context& context,
                           const Context& threaded) {
  const Tensor values = random_tensor(DType::f32, layer.weight, seed);
  const PackedWeight weight = pack_convolution(values, layer.packing, context);
  const Dims shape = convolution_shape(layer.x, weight, layer.options);
  const GuardedImage x(DType::f32, layer.x, seed), y(DType::f32, shape, seed / 2),
      residual(DType::f32, shape, seed);
  const GuardedArray scale(DType::f32, {shape[1]}), bias(DType::f32, {shape[1]});
  assign(x.view(), random_values(x.view().size(), seed + 1));
  assign(residual.view(), random_values(y.view().size(), seed + 2));
  assign(bias, random_values(shape[1], seed + 3));
  assign(scale, random_values(shape[1], seed + 4));
  ConvolutionOptions options = layer.options;
  if (seed % 3 == 1) options.scale = scale.view();
  if (seed % 5 != 0) options.bias = bias.view();
  if (seed % 7 < 3) options.residual = residual.view();
  convolve(x.view(), weight, y.view(), options, context);

  Values expected = reference_sums(layer, values_of(x.view()), values_of(values), shape);
  const Values biases = values_of(bias.view()), residuals = values_of(residual.view());
  const Values scales = values_of(scale.view());
  for (Index at = 0, pixels = pixels_in(shape); at < std::ssize(expected); ++at) {
    if (options.scale) expected[at] *= scales[at / pixels % shape[1]];
    expected[at] +=
        (options.bias ? biases[at / pixels % shape[1]] : 0) + (options.residual ? residuals[at] : 0);
    expected[at] = static_cast<double>(reference_activation(options.activation, expected[at]));
  }
  EXPECT_TRUE(holds(y.view(), expected, tolerance_of(weight.storage(), weight.layout().inputs)));

  const ScatteredArray other_x(DType::f32, layer.x, seed), other_y(DType::f32, shape, seed + 1);
  copy(x.view(), other_x);
  convolve(other_x.view(), weight, other_y, options, threaded);
  EXPECT_TRUE(same_bits(other_y.view(), y.view()));
  EXPECT_TRUE(other_y.gaps_are_untouched());

  const Tensor last_x = Tensor::copy_of(x.view().slice(0, shape[0] - 1, shape[0]));
  const View last_y = residual.view().slice(0, shape[0] - 1, shape[0]);
  if (options.residual) options.residual = last_y;
  convolve(last_x, weight, last_y, options, context);
  EXPECT_TRUE(same_bits(last_y, y.view().slice(0, shape[0] - 1, shape[0])));
  return bytes_in(Tensor::copy_of(y.view()));
}

TEST_P(Convolution, RandomLayersAreRightAndHaveTheSameBitsEverywhere) {
  std::string bytes;
  for (unsigned seed = 0; seed < 240; ++seed) {
    SCOPED_TRACE(seed);
    bytes += checked_result(random_layer(seed), seed, context, on(3));
  }
  EXPECT_EQ(digest_of(bytes), "c665db26dd5aa9c7");
}

TEST_P(Convolution, LayersOfManyBlocksAndBoxes) {
  const auto square = [](Index stride, Index padding) {
    return ConvolutionOptions{.stride = {stride, stride}, .dilation = {1, 1}, .padding = {padding, padding}};
  };
  const ConvolutionOptions along{.padding = {20}};
  std::string bytes;
  unsigned seed = 0;
  for (Layer layer : {Layer{{1, 76, 5, 4}, {150, 76, 3, 3}, {}, square(1, 1)},
                      Layer{{1, 604, 3, 3}, {19, 604, 2, 2}, {}, square(1, 1)},
                      Layer{{2, 3, 70, 75}, {9, 3, 3, 3}, {}, square(2, 1)},
                      Layer{{1, 32, 37, 36}, {33, 32, 1, 1}, {}, square(1, 0)},
                      Layer{{1, 64, 50}, {32, 32, 41}, {.groups = 2}, along},
                      Layer{{1, 200, 3, 4}, {200, 17, 4, 4}, {.transposed = true}, square(2, 1)},
                      Layer{{1, 3, 70, 71}, {3, 1, 5, 5}, {.groups = 3}, square(1, 2)},
                      Layer{{1, 2, 24, 25}, {2, 1, 23, 23}, {.groups = 2}, square(3, 2)}}) {
    for (const Storage storage : {Storage::f32, Storage::f16, Storage::int16, Storage::int8}) {
      SCOPED_TRACE(++seed);
      layer.packing.storage = storage;
      layer.options.arithmetic = traits_of(storage).arithmetic;
      bytes += checked_result(layer, seed, context, on(3));
    }
  }
  EXPECT_EQ(digest_of(bytes), "9b345bc055d0df5d");
}

TEST_P(Convolution, HasTheBitsOfLinearOnItsPatches) {
  const Index channels = 300, length = 20, outputs = 35;
  const Tensor rows = random_tensor(DType::f32, {1, length, channels}, 1),
               bias = random_tensor(DType::f32, {outputs}, 2);
  const PackedWeight weight = pack_convolution(random_tensor(DType::f32, {outputs, channels, 3}, 3));
  Tensor y = random_tensor(DType::f32, {1, length - 2, outputs}, 4), expected = Tensor::copy_of(y);
  convolution(rows.t(), weight, y.t(), {.bias = bias, .activation = Activation::silu, .residual = y.t()},
              context);
  const ConstView patches(rows.data(), DType::f32, {1, length - 2, 3 * channels}, {0, channels, 1});
  linear(patches, weight, expected, {.bias = bias, .activation = Activation::silu, .beta = 1}, context);
  EXPECT_TRUE(same_bits(y, expected));
}

TEST_P(Convolution, HalvesAreWidenedAndTheResultIsRoundedOnce) {
  for (const DType half : {DType::bf16, DType::f16}) {
    for (const Index groups : {1, 36}) {
      const PackedWeight weight =
          pack_convolution(random_tensor(half, {36, 36 / groups, 3, 3}, 1), {.groups = groups});
      const Tensor x = random_tensor(half, {2, 36, 5, 6}, 2), bias = random_tensor(half, {36}, 3);
      Tensor wide_x(DType::f32, x.shape()), wide_y(DType::f32, x.shape()), y(half, x.shape()),
          expected(half, x.shape());
      copy(x, wide_x);
      convolution(wide_x, weight, wide_y, {.bias = bias, .residual = wide_x, .padding = 1}, context);
      copy(wide_y, expected);
      convolution(x, weight, y, {.bias = bias, .residual = x, .padding = 1}, context);
      EXPECT_TRUE(same_bits(y, expected));
    }
  }
}

TEST_P(Convolution, ANanOrAHugePixelReachesOnlyItsOwnPatches) {
  for (const Storage storage : {Storage::f32, Storage::int16, Storage::int8}) {
    const PackedWeight weight =
        pack_convolution(random_tensor(DType::f32, {20, 32, 3}, 1), {.storage = storage});
    const ConvolutionOptions options{.arithmetic = traits_of(storage).arithmetic};
    Tensor x = random_tensor(DType::f32, {1, 32, 40}, 2), clean(DType::f32, {1, 20, 38}),
           y(DType::f32, {1, 20, 38});
    convolution(x, weight, clean, options, context);
    x.view().data<float>()[2] = std::nanf("");
    x.view().data<float>()[39] = 1e25F;
    convolution(x, weight, y, options, context);
    EXPECT_TRUE(holds(y.view().slice(2, 0, 3), {std::nan("")}));
    EXPECT_TRUE(same_bits(y.view().slice(2, 3, 37), clean.view().slice(2, 3, 37)));
    EXPECT_TRUE(std::isfinite(values_of(y).back()));
  }
}

TEST(ConvolutionChecks, BadCallsAreRefusedAndWriteNothing) {
  const Tensor values = random_tensor(DType::f32, {4, 3, 3, 3}, 1),
               x = random_tensor(DType::f32, {1, 6, 5, 5}, 2);
  const PackedWeight weight = pack_convolution(values, {.groups = 2});
  const PackedWeight back = pack_convolution(values, {.transposed = true}),
                     matrix = pack(x.view().reshape({6, 25}));
  Tensor y = tensor_of(DType::f32, {1, 4, 3, 3}, {7});
  const auto is_refused = [&](ErrorCode code, const char* words, const ConstView& input,
                              const ConvolutionOptions& options) {
    return refuses(code, words, [&] { convolution(input, weight, y, options); });
  };
  using enum ErrorCode;
  EXPECT_TRUE(
      is_refused(shape_mismatch, "5 channels, but the weight expects 6", x.view().slice(1, 0, 5), {}));
  EXPECT_TRUE(is_refused(shape_mismatch, "must be 4-D", x.view().select(0, 0), {}));
  EXPECT_TRUE(is_refused(shape_mismatch, "must be [1, 4, 5, 5]", x, {.padding = 1}));
  EXPECT_TRUE(
      is_refused(shape_mismatch, "reaches over 7 along axis 3", x, {.dilation = {1, 3}, .end_padding = 1}));
  EXPECT_TRUE(is_refused(shape_mismatch, "the bias", x, {.bias = values}));
  EXPECT_TRUE(is_refused(shape_mismatch, "the residual", x, {.residual = x}));
  EXPECT_TRUE(is_refused(overlap, "the residual", x, {.residual = y.t()}));
  EXPECT_TRUE(is_refused(invalid_argument, "stride is [0]", x, {.stride = 0}));
  EXPECT_TRUE(is_refused(invalid_argument, "padding is [-1]", x, {.padding = -1}));
  EXPECT_TRUE(is_refused(invalid_argument, "from 1 to 16777215", x, {.dilation = Index{1} << 62}));
  EXPECT_TRUE(is_refused(invalid_argument, "each of the 2 axes", x, {.stride = {1, 1, 1}}));
  EXPECT_TRUE(is_refused(invalid_argument, "output_padding", x, {.output_padding = 1}));
  EXPECT_TRUE(is_refused(invalid_argument, "int16 arithmetic", x, {.arithmetic = Arithmetic::int16}));
  EXPECT_TRUE(is_refused(unsupported, "bf16", x, {.arithmetic = Arithmetic::bf16}));
  const Tensor wide = Tensor::zeros(DType::f64, x.shape());
  EXPECT_TRUE(is_refused(type_mismatch, "x is f64", wide, {}));
  EXPECT_TRUE(refuses(invalid_argument, "pack_convolution", [&] { convolution(x, matrix, y); }));
  EXPECT_TRUE(
      refuses(invalid_argument, "packed for convolution_transposed", [&] { convolution(x, back, y); }));
  EXPECT_TRUE(refuses(shape_mismatch, "leaves no outputs", [&] {
    convolution_shape({1, 4, 2, 2}, back, {.padding = 2});
  }));
  EXPECT_TRUE(holds(y, {7}));

  EXPECT_TRUE(refuses(invalid_argument, "groups is 3", [&] { pack_convolution(values, {.groups = 3}); }));
  EXPECT_TRUE(refuses(unsupported, "int4", [&] { pack_convolution(values, {.storage = Storage::int4}); }));
  EXPECT_TRUE(refuses(unsupported, "f64", [&] { pack_convolution(wide); }));
  EXPECT_TRUE(refuses(shape_mismatch, "one to three more", [&] {
    pack_convolution(x.view().reshape({6, 25}));
  }));
  PackedLayout layout = weight.layout();
  layout.kernel.shape = {3, 4, 0};
  EXPECT_TRUE(
      refuses(invalid_argument, "does not fit", [&] { PackedWeight::borrow(weight.bytes(), layout); }));
}

TEST(ConvolutionChecks, AnEmptyBatchIsNoWork) {
  const PackedWeight weight = pack_convolution(random_tensor(DType::f32, {4, 3, 3}, 1));
  const Tensor x(DType::f32, {0, 3, 9});
  Tensor y(DType::f32, convolution_shape(x.shape(), weight));
  convolution(x, weight, y);
  EXPECT_EQ(y.shape(), Dims(0, 4, 7));
}

}  // namespace
}  // namespace oarlock::test
