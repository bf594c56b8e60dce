// What must hold of every record, so that a new storage is tested by being listed.

#include "formats/formats.hpp"

#include <cmath>

#include "formats/panels.hpp"
#include "oarlock/oarlock.h"
#include "support/described_machine.hpp"
#include "support/support.hpp"
#include "support/weights.hpp"

namespace oarlock::test {
namespace {

std::vector<Format> formats_that(bool (Format::*test)() const) {
  std::vector<Format> found;
  for (const Format& format : formats) {
    if (format.bits != 0 && (format.*test)()) found.push_back(format);
  }
  return found;
}

TEST(Records, DealEachBitOfALineToOneInteger) {
  for (const Format& format : formats_that(&Format::has_groups)) {
    std::vector<unsigned> taken(format.words());
    for (int quad = 0; quad < format.steps_per_line / 4; ++quad) {
      EXPECT_EQ(format.quads[quad].bits_below(3), format.bits) << format.name;
      for (const Slice& slice : format.quads[quad].slices) {
        EXPECT_EQ(taken.at(slice.word) & slice.mask() << slice.shift, 0U) << format.name;
        taken.at(slice.word) |= slice.mask() << slice.shift;
      }
    }
    EXPECT_EQ(taken, std::vector<unsigned>(format.words(), ~0U)) << format.name;
    for (int step = 0; step < format.steps_per_line; ++step)
      EXPECT_EQ(format.step_of(format.quad_of(step), format.byte_in_quad(step)), step) << format.name;
    // Without VNNI, 16 bits hold half of a run's products.
    EXPECT_TRUE(format.bits > 6 || format.middle() * 127 * format.longest_run / 2 <= 32767) << format.name;
  }
}

TEST(Records, AreWhatTheInterfacesTell) {
  for (const Format& format : formats) {
    EXPECT_EQ(storage_named(format.name), format.storage);
    oarlock_storage_traits in_c{};
    ASSERT_EQ(oarlock_traits_of(static_cast<int>(format.storage), &in_c), OARLOCK_OK);
    EXPECT_EQ(in_c.bits, traits_of(format.storage).bits);
  }
  oarlock_storage_traits int6{};
  ASSERT_EQ(oarlock_traits_of(OARLOCK_STORAGE_INT6, &int6), OARLOCK_OK);
  EXPECT_EQ((std::array{int6.bits, int6.is_integer, int6.has_groups, int6.arithmetic, int6.file_version}),
            (std::array<Index, 5>{6, 1, 1, OARLOCK_ARITHMETIC_INT8, 2}));
  EXPECT_EQ(oarlock_traits_of(std::ssize(formats), &int6), OARLOCK_INVALID_ARGUMENT);
  EXPECT_TRUE(traits_of(Storage::int16).is_integer && !traits_of(Storage::int16).has_groups);
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "200 is no storage", [] { traits_of(Storage{200}); }));
  EXPECT_TRUE(
      refuses(ErrorCode::invalid_argument, "f64, f32, bf16, f16, int16, int8", [] { storage_named("fp3"); }));
}

OARLOCK_TEST_ON_EACH_ISA(Storages);

TEST_P(Storages, HoldEachIntegerWhereTheirRecordSays) {
  constexpr Index n = 19, k = 96;
  for (const Format& format : formats_that(&Format::has_groups)) {
    Values given = random_integers(n * k, 1, -format.middle(), format.middle() - 1);
    for (double& value : given)
      value = format.has_levels() ? format.levels[static_cast<int>(value) & 15] : value;
    const PackedWeight weight =
        pack_quantized({tensor_of(DType::i8, {n, k}, given), tensor_of(DType::f32, {n, k / 32}, {1})},
                       {format.storage, 32}, context);
    const Panels panels(weight.layout(), weight.bytes().data());
    for (Index i = 0; i < n * k; ++i) {
      const int step = static_cast<int>(i % k % format.steps_per_line);
      const Quad& quad = format.quads[format.quad_of(step)];
      const std::byte* bytes =
          panels.line(i / k, i % k) + i / k % panel_width * 4 + format.byte_in_quad(step);
      unsigned bits = 0;
      for (int number = 0; number < 3; ++number) {
        const Slice slice = quad.slices[number];
        bits |= (static_cast<unsigned>(bytes[slice.word * cache_line]) >> slice.shift & slice.mask())
                << quad.bits_below(number);
      }
      ASSERT_EQ(format.has_levels() ? format.levels[bits]
                                    : static_cast<int>(bits ^ format.middle()) - format.middle(),
                given[i])
          << format.name << " " << i;
    }
  }
}

TEST_P(Storages, MultiplyTheValuesThatTheyGiveBack) {
  Machine plain = state_of(context);
  plain.has_byte_dot_product = plain.has_bf16_dot_product = false;
  for (const Format& format : formats_that(&Format::is_narrow)) {
    for (const auto [m, n, k] : {std::array<Index, 3>{1, 70, 96}, {3, 21, 531}, {30, 40, 70}}) {
      const Tensor given = random_tensor(DType::f32, {n, k}, 1), x = random_tensor(DType::f32, {m, k}, 2);
      const PackedWeight weight = pack(given, {format.storage}, context);
      const Tensor values = unpacked(weight, context);
      Tensor y(DType::f32, {m, n}), expected(DType::f32, {m, n});
      EXPECT_TRUE(holds(values, values_of(given),
                        format.has_levels() ? 0.17 : std::ldexp(1.01, 1 - std::min(format.bits, 8))))
          << format.name;
      linear(x, pack(values), expected, {}, context);
      linear(x, weight, y, {}, context);
      EXPECT_TRUE(same_bits(y, expected)) << format.name;
      for (const Context& on_machine : {context, context_for(plain)}) {
        linear(x, weight, y, {.arithmetic = format.arithmetic}, on_machine);
        EXPECT_TRUE(holds(y, values_of(expected), std::sqrt(k) / 127)) << format.name;
      }
    }
  }
}

TEST_P(Storages, GoBackwardWhereverThreadsCutTheInputs) {
  constexpr Index n = 200, k = 240;
  for (const Format& format : formats_that(&Format::is_narrow)) {
    const PackedWeight weight = pack(random_tensor(DType::f32, {n, k}, 1), {format.storage}, context);
    for (const Index m : {2, 40}) {
      const Tensor dy = random_tensor(DType::f32, {m, n}, 2);
      Tensor dx(DType::f32, {m, k}), expected(DType::f32, {m, k});
      linear_transposed(dy, pack(unpacked(weight)), expected, {}, context);
      for (const int threads : {1, 5}) {
        linear_transposed(dy, weight, dx, {}, on(threads));
        EXPECT_TRUE(same_bits(dx, expected)) << format.name << " " << m << " " << threads;
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::test
