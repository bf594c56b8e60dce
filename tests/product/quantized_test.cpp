// Integer arithmetic on groups, against a plain statement of the order in docs/numerics.md.

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <random>

#include "emulated_vnni.hpp"
#include "formats/formats.hpp"
#include "machines/digest.hpp"
#include "support/described_machine.hpp"
#include "support/support.hpp"
#include "support/weights.hpp"

namespace oarlock::test {
namespace {

struct Kind {
  Storage storage;
  Index group;
  ScaleType scales = ScaleType::f32;
  enum { symmetric, zero_points, offsets } shift = symmetric;

  Arithmetic arithmetic() const { return storage == Storage::int16 ? Arithmetic::int16 : Arithmetic::int8; }
};

const std::array<Kind, 27> kinds{{
    {Storage::int4, 32},
    {Storage::int8, 32},
    {Storage::int6, 32, ScaleType::f16},
    {Storage::int16, 512},
    {Storage::int4, 8, ScaleType::f16},
    {Storage::int4, 48, ScaleType::f32, Kind::zero_points},
    {Storage::int4, 128, ScaleType::f16, Kind::offsets},
    {Storage::int4, 32, ScaleType::two_level, Kind::offsets},
    {Storage::int6, 16, ScaleType::two_level},
    {Storage::int6, 32, ScaleType::two_level, Kind::offsets},
    {Storage::int6, 64, ScaleType::f32, Kind::zero_points},
    {Storage::int8, 0, ScaleType::f32, Kind::zero_points},
    {Storage::int8, 24, ScaleType::f16},
    {Storage::int8, 64, ScaleType::f16, Kind::offsets},
    {Storage::int5, 32, ScaleType::f16, Kind::offsets},
    {Storage::int5, 16, ScaleType::f32},
    {Storage::int5, 32, ScaleType::two_level, Kind::offsets},
    {Storage::int3, 16, ScaleType::two_level},
    {Storage::int3, 48, ScaleType::f16, Kind::zero_points},
    {Storage::int2, 16, ScaleType::two_level_nibbles, Kind::offsets},
    {Storage::int2, 32, ScaleType::f32},
    {Storage::iq4, 32, ScaleType::f16},
    {Storage::iq4, 32, ScaleType::two_level},
    {Storage::fp4, 32, ScaleType::e8m0},
    {Storage::int4, 8, ScaleType::two_level, Kind::zero_points},
    {Storage::int4, 128, ScaleType::two_level},
    {Storage::int8, 32, ScaleType::two_level},
}};

Tensor integers(DType dtype, const Dims& shape, unsigned seed, int low, int high) {
  return tensor_of(dtype, shape, random_integers(shape[0] * shape[1], seed, low, high));
}

/// A weight that uses every level, and the values that it was given.
struct Weight {
  Weight(const Kind& kind, Index n, Index k, unsigned seed = 1) {
    if (kind.storage == Storage::int16) {
      packed = pack(random_tensor(DType::f32, {n, k}, seed), {kind.storage});
      return;
    }
    const Index groups = kind.group == 0 ? 1 : ceil_div(k, kind.group), blocks = ceil_div(k, 256);
    const Format& format = format_of(kind.storage);
    const bool has_factors = oarlock::has_factors(kind.scales), is_signed = kind.shift == Kind::symmetric;
    const int low = is_signed ? -format.middle() : 0, high = low + 2 * format.middle() - 1;
    const auto table = [&](unsigned from) {
      if (kind.scales == ScaleType::two_level_nibbles) return integers(DType::i8, {n, groups}, from, 0, 15);
      if (kind.scales == ScaleType::e8m0) {
        Values powers = random_integers(n * groups, from, -6, 2);
        for (double& power : powers) power = std::exp2(power);
        return tensor_of(DType::f32, {n, groups}, powers);
      }
      if (has_factors) return integers(DType::i8, {n, groups}, from, -128, 127);
      return random_tensor(kind.scales == ScaleType::f16 ? DType::f16 : DType::f32, {n, groups}, from);
    };
    Values levels = random_integers(n * k, seed, low, high);
    for (double& level : levels)
      level = format.has_levels() ? format.levels[static_cast<int>(level) - low] : level;
    const Tensor values = tensor_of(is_signed ? DType::i8 : DType::u8, {n, k}, levels),
                 scales = table(seed + 1);
    Tensor points, offsets, factors, offset_factors;
    if (kind.shift == Kind::zero_points) points = integers(DType::u8, {n, groups}, seed + 2, low, high);
    if (kind.shift == Kind::offsets) offsets = table(seed + 3);
    if (has_factors) factors = random_tensor(DType::f16, {n, blocks}, seed + 4);
    if (has_factors && kind.shift == Kind::offsets)
      offset_factors = random_tensor(DType::f16, {n, blocks}, seed + 5);
    packed = pack_quantized({values, scales, points, offsets, factors, offset_factors},
                            {.storage = kind.storage, .group_size = kind.group, .scale_type = kind.scales});

    const std::array<Values, 6> parts{values_of(values), values_of(scales), all(points),
                                      all(offsets),      all(factors),      all(offset_factors)};
    if (has_factors) two_levels = {.entries = parts[1], .factors = parts[4]};
    for (Index i = 0; i < n * k; ++i) {
      const Index group = i / k * groups + (kind.group == 0 ? 0 : i % k / kind.group),
                  block = i / k * blocks + i % k / 256;
      const auto at = [&](int part, Index index, double otherwise) {
        return parts[part].empty() ? otherwise : parts[part][index];
      };
      given.push_back(static_cast<float>((parts[0][i] - at(2, group, 0)) * parts[1][group] * at(4, block, 1) +
                                         at(3, group, 0) * at(5, block, 1)));
    }
  }

  static Values all(const Tensor& tensor) {
    return tensor.size() == 0 || !tensor.view() ? Values{} : values_of(tensor);
  }

  PackedWeight packed;
  Values given;
  /// What `unpack_quantized` gives only as products.
  struct {
    Values entries, factors;
  } two_levels;
};

/// What a weight holds, as plain numbers.
struct Parts {
  explicit Parts(const PackedWeight& weight)
      : n(weight.layout().outputs),
        k(weight.layout().inputs),
        size(weight.layout().group_size == 0 ? round_up(k, 32) : weight.layout().group_size),
        groups(ceil_div(k, size)) {
    Tensor whole(weight.storage() == Storage::int16 ? DType::i16 : DType::i8, {n, k}),
        each(DType::f32, {2, n, groups});
    Tensor zero_points(DType::i8, {n, groups});
    unpack_quantized(weight, {whole, each.view().select(0, 0), zero_points, each.view().select(0, 1)});
    values = values_of(whole);
    scales = values_of(each.view().select(0, 0));
    points = values_of(zero_points);
    offsets = values_of(each.view().select(0, 1));
  }

  Index n, k, size, groups;
  Values values, scales, points, offsets;
};

float largest_of(const std::vector<float>& values, Index begin, Index end) {
  float largest = 0;
  for (Index i = begin; i < std::min(end, std::ssize(values)); ++i)
    largest = std::max(largest, std::abs(values[i]));
  return largest;
}

/// Divides the values by their unit, and returns it.
float take_unit(std::vector<float>& values) {
  const int exponent = std::max(std::ilogb(largest_of(values, 0, std::ssize(values))), -127);
  const int excess = exponent - std::clamp(exponent, -16, 48);
  for (float& value : values) value = std::ldexp(value, -excess);
  return std::ldexp(1.0F, excess);
}

Index run_of(const Parts& w, Storage storage) {
  return std::gcd<Index>(
      w.size, storage == Storage::int6 || storage == Storage::int3 || storage == Storage::int2 ? 16 : 32);
}

float by_int8(std::vector<float> x, const Parts& w, Index output, const PackedLayout& layout) {
  const float unit = take_unit(x);
  const Index run = run_of(w, layout.storage);
  float total = 0;
  for (Index first = 0; first < w.k; first += run) {
    const float largest = largest_of(x, first / 32 * 32, first / 32 * 32 + 32);
    const float factor = 127 / std::max(largest, 0x1p-120F), scale = largest / 127;
    double products = 0, sum = 0;
    for (Index i = first; i < std::min(first + run, w.k); ++i) {
      products += std::nearbyint(x[i] * factor) * w.values[output * w.k + i];
      sum += std::nearbyint(x[i] * factor);
    }
    const auto of_group = [&](const Values& table) {
      return static_cast<float>(table[output * w.groups + first / w.size]);
    };
    total = std::fma(static_cast<float>(products), of_group(w.scales) * scale, total);
    if (layout.has_zero_points || layout.has_offsets)
      total = std::fma(static_cast<float>(sum) * scale,
                       std::fma(-of_group(w.points), of_group(w.scales), of_group(w.offsets)), total);
  }
  return total * unit;
}

float by_two_levels(std::vector<float> x, const Parts& w, Index output, const Weight& weight) {
  const PackedLayout& layout = weight.packed.layout();
  const bool is_exact =
      layout.storage == Storage::int4 || layout.storage == Storage::int3 || layout.storage == Storage::int2;
  const float unit = take_unit(x);
  const Index run = run_of(w, layout.storage);
  float total = 0;
  for (Index block = 0; block < w.k; block += 256) {
    const float largest = largest_of(x, block, block + 256);
    const float factor = 127 / std::max(largest, 0x1p-120F), scale = largest / 127;
    double of_block = 0;
    for (Index first = block; first < std::min(block + 256, w.k); first += run) {
      double products = 0, sum = 0;
      for (Index i = first; i < std::min(first + run, w.k); ++i) {
        products += std::nearbyint(x[i] * factor) * w.values[output * w.k + i];
        sum += std::nearbyint(x[i] * factor);
      }
      const auto of_group = [&](const Values& table) {
        return static_cast<float>(table[output * w.groups + first / w.size]);
      };
      of_block += products * of_group(weight.two_levels.entries);
      if (!is_exact) of_block = static_cast<float>(of_block);
      if (layout.has_zero_points || layout.has_offsets)
        total = std::fma(static_cast<float>(sum) * scale,
                         std::fma(-of_group(w.points), of_group(w.scales), of_group(w.offsets)), total);
    }
    const auto of_weight =
        static_cast<float>(weight.two_levels.factors[output * ceil_div(w.k, 256) + block / 256]);
    total = std::fma(static_cast<float>(of_block), of_weight * scale, total);
  }
  return total * unit;
}

float by_int16(const std::vector<float>& row, const Parts& w, Index output) {
  float total = 0;
  for (Index first = 0; first < w.k; first += 512) {
    std::vector<float> x(row.begin() + first, row.begin() + std::min(first + 512, w.k));
    const float unit = take_unit(x);
    std::array<float, 16> squares{};
    for (std::size_t i = 0; i < x.size(); ++i) squares[i % 16] = std::fma(x[i], x[i], squares[i % 16]);
    for (std::size_t half = 8; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) squares[i] += squares[i + half];
    }
    const float scale = std::max(std::sqrt(squares[0]) / 46300, largest_of(x, 0, 512) / 32767);
    double products = 0;
    for (Index i = 0; i < std::ssize(x) && scale != 0; ++i)
      products += std::nearbyint(x[i] * (1 / scale)) * w.values[output * w.k + first + i];
    EXPECT_LT(std::abs(products), 0x1p31);
    total += static_cast<float>(products) *
             (static_cast<float>(w.scales[output * w.groups + first / 512]) * scale) * unit;
  }
  return total;
}

Values stated(const ConstView& x, const Weight& weight) {
  const PackedLayout& layout = weight.packed.layout();
  const Parts parts(weight.packed);
  const Values all = values_of(x);
  Values y;
  for (auto row = all.begin(); row != all.end(); row += parts.k) {
    const std::vector<float> floats(row, row + parts.k);
    for (Index output = 0; output < parts.n; ++output) {
      y.push_back(layout.storage == Storage::int16 ? by_int16(floats, parts, output)
                  : has_factors(layout.scale_type) ? by_two_levels(floats, parts, output, weight)
                                                   : by_int8(floats, parts, output, layout));
    }
  }
  return y;
}

Tensor layer(const ConstView& x, const PackedWeight& weight, const LinearOptions& options,
             const Context& context) {
  Tensor y(DType::f32, {x.shape(0), weight.layout().outputs});
  linear(x, weight, y, options, context);
  return y;
}

::testing::AssertionResult has_stated_bits(const Kind& kind, Index m, Index n, Index k,
                                           const Context& context) {
  const Weight weight(kind, n, k);
  const GuardedArray x(DType::f32, {m, k}), y(DType::f32, {m, n});
  assign(x, random_values(m * k, 2));
  linear(x, weight.packed, y, {.arithmetic = kind.arithmetic()}, context);
  return holds(y, stated(x, weight)) << " kind " << &kind - kinds.data() << ", " << m << "x" << n << "x" << k;
}

void expect_stored_bits(const Context& context) {
  std::string bytes;
  const Tensor x = random_tensor(DType::f32, {11, 700}, 1);
  for (const Kind& kind : kinds)
    bytes += bytes_in(layer(x, Weight(kind, 50, 700).packed, {.arithmetic = kind.arithmetic()}, context));
  EXPECT_EQ(digest_of(bytes), "d36583d1cccd1b97")
      << "dot products: " << state_of(context).has_byte_dot_product;
}

OARLOCK_TEST_ON_EACH_ISA(Quantized);

TEST_P(Quantized, StorageKeepsWhatItWasGiven) {
  for (const Kind& kind : kinds) {
    if (kind.storage == Storage::int16) continue;
    const Weight weight(kind, 21, 530);
    ASSERT_TRUE(holds(unpacked(weight.packed, context), weight.given)) << &kind - kinds.data();
  }
}

TEST_P(Quantized, FullArithmeticMultipliesTheUnpackedValues) {
  for (const Kind& kind : kinds) {
    const Weight weight(kind, 70, 544);
    const Tensor values = unpacked(weight.packed, context);
    for (const Index m : {1, 3, 14}) {
      const Tensor x = random_tensor(DType::f32, {m, 544}, 3);
      ASSERT_TRUE(same_bits(layer(x, weight.packed, {}, context), layer(x, pack(values), {}, context)))
          << &kind - kinds.data();
    }
  }
}

TEST_P(Quantized, FollowsTheStatedOrderAtEveryEdge) {
  for (const Context& on : each_way_to_multiply_bytes(GetParam())) {
    for (const Kind& kind : kinds) {
      for (Index m = 1; m <= 10; ++m) ASSERT_TRUE(has_stated_bits(kind, m, 1 + m * 37 % 90, 33 + m * 7, on));
      ASSERT_TRUE(has_stated_bits(kind, 19, 5, 1030, on));
    }
  }
}

TEST_P(Quantized, FewRowsGetTheBitsOfMany) {
  for (const Context& each : each_way_to_multiply_bytes(GetParam())) {
    Machine zen_5 = state_of(each);
    zen_5.prefers_one_stream = true;
    for (const Kind& kind : kinds) {
      // Wide enough for each width of strip, and ending inside a chunk.
      const Weight weight(kind, 217, 288);
      const Tensor x = random_tensor(DType::f32, {9, 288}, 1);
      const Tensor many = layer(x, weight.packed, {.arithmetic = kind.arithmetic()}, each);
      for (Index m = 1; m <= 8; ++m) {
        for (const Context& on : {each, context_for(zen_5)}) {
          const Tensor few =
              layer(x.view().slice(0, 0, m), weight.packed, {.arithmetic = kind.arithmetic()}, on);
          ASSERT_EQ(bytes_in(few), bytes_in(many).substr(0, m * 217 * sizeof(float)))
              << &kind - kinds.data() << " " << m;
        }
      }
    }
  }
}

TEST_P(Quantized, FewRowsKeepToTheirScratch) {
  const Weight weight(kinds[0], 300, 64);
  for (Index m = 1; m <= 9; ++m) {
    const Tensor x = random_tensor(DType::f32, {m, 64}, 1);
    Tensor y(DType::f32, {300, m, 2});
    linear(x, weight.packed, y.view().select(2, 0).t(), {.arithmetic = Arithmetic::int8}, context);
    ASSERT_TRUE(holds(y.view().select(2, 0).t(), stated(x, weight))) << m;
  }
}

TEST_P(Quantized, FollowsItWithEmulatedVnni) {
  if (GetParam() < Isa::avx2 || state_of(context).has_byte_dot_product || !EmulatedVnni::is_available())
    GTEST_SKIP();
  const EmulatedVnni emulation;
  const Context on = with_dot_products(GetParam(), true);
  for (const Kind& kind : kinds) {
    for (const Index m : {1, 4, 7, 9}) ASSERT_TRUE(has_stated_bits(kind, m, 67, 64, on));
  }
  const Tensor a = integers(DType::i8, {7, 20}, 1, -128, 127),
               b = integers(DType::i8, {20, 70}, 2, -128, 127);
  Tensor c = Tensor::zeros(DType::i32, {7, 70});
  gemm(a, b, c, {}, on);
  EXPECT_TRUE(holds(c, reference_product(a, b, c).values));
}

/// All of its integers are `level`, and all of its scales as large as they can be.
Weight uniform_weight(const Kind& kind, int level, const ConstView& row) {
  Weight weight(kind, 1, 1024);
  const bool is_two_level = has_factors(kind.scales);
  const Tensor values = tensor_of(DType::i8, {1, 1024}, {1.0 * level}),
               factors = tensor_of(DType::f16, {1, 4}, {1});
  const Tensor scales = is_two_level ? tensor_of(DType::i8, {1, 1024 / kind.group}, {-128})
                                     : tensor_of(DType::f32, {1, 1024 / kind.group}, {1});
  weight.packed =
      kind.storage == Storage::int16
          ? pack(row, {kind.storage})
          : pack_quantized(
                {.values = values, .scales = scales, .scale_factors = is_two_level ? factors.view() : View()},
                {.storage = kind.storage,
                 .group_size = kind.group,
                 .scale_type = is_two_level ? ScaleType::two_level : ScaleType::f32});
  weight.two_levels = {.entries = values_of(scales), .factors = values_of(factors)};
  return weight;
}

TEST_P(Quantized, ExtremeIntegersNeverSaturate) {
  for (const Kind& kind : kinds) {
    if (kind.group == 0 || 1024 % kind.group != 0) continue;
    for (const int level : {format_of(kind.storage).lowest(), format_of(kind.storage).highest()}) {
      for (const Values& pattern : {Values{1}, {-1}, {1, 1, -1, -1}, {1, -1}}) {
        Values row(1024);
        for (std::size_t i = 0; i < row.size(); ++i) row[i] = pattern[i % pattern.size()];
        const Tensor x = tensor_of(DType::f32, {1, 1024}, row);
        const Weight weight = uniform_weight(kind, level, x);
        for (const Context& on : each_way_to_multiply_bytes(GetParam()))
          ASSERT_TRUE(
              holds(layer(x, weight.packed, {.arithmetic = kind.arithmetic()}, on), stated(x, weight)))
              << &kind - kinds.data();
      }
    }
  }
}

TEST_P(Quantized, StaysWithinItsBoundOnHardRows) {
  constexpr Index n = 17, k = 600;
  Values rows;
  for (const double size : {1.0, 0.0, 1e-42, 1e-30, 1e30, 1e34}) {
    for (const double value : random_values(k, 5)) rows.push_back(value * size);
  }
  rows[77] = 1e33;
  const Tensor x = tensor_of(DType::f32, {6, k}, rows);
  for (const Kind& kind : kinds) {
    const Weight weight(kind, n, k);
    const Tensor y = layer(x, weight.packed, {.arithmetic = kind.arithmetic()}, context);
    ASSERT_TRUE(holds(y, stated(x, weight))) << &kind - kinds.data();
    const Values w = values_of(unpacked(weight.packed)), got = values_of(y), given = values_of(x);
    const Index group = kind.storage == Storage::int16 ? 512 : has_factors(kind.scales) ? 256 : 32;
    for (Index i = 0; i < 6 * n; ++i) {
      const std::vector<float> row(given.begin() + i / n * k, given.begin() + (i / n + 1) * k);
      double exact = 0, bound = FLT_TRUE_MIN * 2.0;
      for (Index j = 0; j < k; ++j) {
        exact += row[j] * w[i % n * k + j];
        bound += std::abs(w[i % n * k + j]) * largest_of(row, j / group * group, (j / group + 1) * group) /
                 (group == 512 ? 4000 : 253);
      }
      if (std::abs(exact) + bound < FLT_MAX) {
        ASSERT_NEAR(got[i], exact, bound) << &kind - kinds.data() << " " << i;
      }
    }
  }
}

TEST_P(Quantized, ARowThatIsNotFiniteSpoilsOnlyItself) {
  for (const Kind& kind : kinds) {
    const Weight weight(kind, 20, 600);
    Tensor x = random_tensor(DType::f32, {4, 600}, 1);
    Values expected = stated(x, weight);
    x.data<float>()[600 + 599] = INFINITY;
    x.data<float>()[1200] = NAN;
    std::fill_n(expected.begin() + 20, 40, NAN);
    ASSERT_TRUE(holds(layer(x, weight.packed, {.arithmetic = kind.arithmetic()}, context), expected));
  }
}

TEST_P(Quantized, Int16IsAccurateOnNormalData) {
  std::mt19937 random(1);
  const auto normal = [&](const Dims& shape) {
    Values values(shape[0] * shape[1]);
    std::ranges::generate(values, [&] { return std::normal_distribution()(random); });
    return tensor_of(DType::f32, shape, values);
  };
  const Tensor x = normal({8, 1536}), w = normal({32, 1536});
  const Tensor y = layer(x, pack(w, {Storage::int16}, context), {.arithmetic = Arithmetic::int16}, context);
  const Values got = values_of(y), exact = reference_product(x, w.t(), y).values;
  double errors = 0;
  for (std::size_t i = 0; i < got.size(); ++i) errors += (got[i] - exact[i]) * (got[i] - exact[i]);
  EXPECT_LT(std::sqrt(errors / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0)), 4e-4);
}

TEST_P(Quantized, TakesAnyEpilogueStridesTypesAndThreads) {
  constexpr std::array types{DType::f32, DType::bf16, DType::f32, DType::f16};
  for (unsigned seed = 0; seed < 54; ++seed) {
    std::mt19937 random(seed);
    const Kind& kind = kinds[seed % kinds.size()];
    const Index m = 1 + random() % 40, n = 1 + random() % 150, k = 65 + random() % 700;
    const Weight weight(kind, n, k);
    const ScatteredArray x(types[random() % 4], {m, k}, random()), y(types[random() % 4], {m, n}, random());
    const ScatteredArray bias(types[random() % 4], {n}, random());
    for (const auto* array : {&x, &y, &bias}) assign(*array, random_values(array->view().size(), random()));
    LinearOptions options{bias, static_cast<Activation>(seed % 4), 1e-3, seed % 2 * 0.5, kind.arithmetic()};
    const Tensor plain_x = tensor_of(DType::f32, {m, k}, values_of(x)),
                 plain_bias = tensor_of(DType::f32, {n}, values_of(bias));
    Tensor plain_y = tensor_of(DType::f32, {m, n}, values_of(y));
    linear(x, weight.packed, y, options, on(3));
    options.bias = plain_bias;
    for (Index row = 0; row < m; ++row)
      linear(plain_x.view().select(0, row), weight.packed, plain_y.view().select(0, row), options, context);
    ASSERT_TRUE(same_bits(y, tensor_of(y.view().dtype(), {m, n}, values_of(plain_y)))) << seed;
    ASSERT_TRUE(y.gaps_are_untouched());
  }
}

TEST_P(Quantized, AppliesTheEpilogueToTheSums) {
  const Weight weight(kinds[0], 70, 96);
  const Tensor x = random_tensor(DType::f32, {9, 96}, 1), bias = random_tensor(DType::f32, {70}, 2);
  Tensor y = random_tensor(DType::f32, {9, 70}, 3);
  Values expected = stated(x, weight);
  const Values before = values_of(y), added = values_of(bias);
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] = std::max(expected[i] / 2 - before[i] + added[i % 70], 0.0);
  linear(x, weight.packed, y, {bias, Activation::relu, 0.5, -1, Arithmetic::int8}, context);
  EXPECT_TRUE(holds(y, expected, 1e-5));
}

TEST_P(Quantized, RaggedLinearGivesEachSequenceItsWeight) {
  const Weight first(kinds[0], 40, 100), second(kinds[2], 40, 100);
  const Tensor x = random_tensor(DType::f32, {12, 100}, 1);
  Tensor y(DType::f32, {12, 40});
  ragged_linear(x, std::array<Index, 3>{0, 5, 12}, std::array{&first.packed, &second.packed}, y,
                {.arithmetic = Arithmetic::int8}, on(2));
  EXPECT_TRUE(holds(y.view().slice(0, 0, 5), stated(x.view().slice(0, 0, 5), first)));
  EXPECT_TRUE(holds(y.view().slice(0, 5, 12), stated(x.view().slice(0, 5, 12), second)));
}

TEST_P(Quantized, KeepsItsBitsInEveryRelease) {
  for (const Context& each : each_way_to_multiply_bytes(GetParam(), 2)) expect_stored_bits(each);
}

TEST(QuantizedChecks, NameThePairingsThatExist) {
  const Tensor x = random_tensor(DType::f32, {2, 32}, 1);
  for (const auto& [storage, arithmetic] : {std::pair{Storage::int4, Arithmetic::int16},
                                            {Storage::int16, Arithmetic::int8},
                                            {Storage::f32, Arithmetic::int16}}) {
    const PackedWeight weight = pack(x, {storage});
    const LinearOptions options{.arithmetic = arithmetic};
    EXPECT_TRUE(
        refuses(ErrorCode::invalid_argument,
                "int8 arithmetic needs int8, int6, int5, int4, iq4, fp4, int3 or int2, int16 needs int16",
                [&] { layer(x, weight, options, {}); }));
  }
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "has groups to choose", [&] {
    pack(x, {Storage::int16, 32});
  }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "multiple of 16", [&] { pack(x, {Storage::int6, 8}); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "are for fp4",
                      [&] { pack(x, {.storage = Storage::int4, .scale_type = ScaleType::e8m0}); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "no zero points",
                      [&] { pack(x, {.storage = Storage::iq4, .zero_points = true}); }));
  const Tensor fives = tensor_of(DType::i8, {1, 32}, {5}), sixes = tensor_of(DType::i8, {1, 32}, {6}),
               three = tensor_of(DType::f32, {1, 1}, {3});
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "is 5, which fp4", [&] {
    pack_quantized({fives, three}, {Storage::fp4});
  }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "power of two", [&] {
    pack_quantized({sixes, three}, {.storage = Storage::fp4, .scale_type = ScaleType::e8m0});
  }));
  EXPECT_TRUE(
      refuses(ErrorCode::invalid_argument, "holds no integers", [&] { unpack_quantized(pack(x), {}); }));
}

}  // namespace
}  // namespace oarlock::test
