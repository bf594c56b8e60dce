#include "kernels/product/repeat.hpp"
#include "kernels/quantized/multipliers.hpp"
#include "kernels/quantized/quantized.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// `Shorts::multiply_add` for an a that differs from lane to lane, where NEON's takes a broadcast.
HWY_INLINE Ints add_pairs_of_products(Ints a, Ints b, Ints sum) {
#if HWY_TARGET == HWY_NEON
  const int16x8_t x = vreinterpretq_s16_s32(a.raw), y = vreinterpretq_s16_s32(b.raw);
  return sum + Ints(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#else
  return Shorts::multiply_add(a, b, sum);
#endif
}

/// Rows of bytes by one contiguous column.
template <class Left, class Right>
void multiply_by_column(const Block& block) {
  constexpr int tall = 4;
  constexpr Index stretch = Index{4} * lanes<float>;
  const auto pair = []<int First, class Byte>(const Byte* bytes, std::integral_constant<int, First>,
                                              const auto& taken) OARLOCK_INLINE_LAMBDA {
    const Ints words = taken.load(reinterpret_cast<const std::int32_t*>(bytes));
    return std::is_signed_v<Byte> ? signed_pair<First>(words) : unsigned_pair<First>(words);
  };
  const auto* column = static_cast<const Right*>(block.b);
  const Index whole = block.depth / stretch * stretch;
  const Index last_words = (block.depth - whole) / 4;
  const FirstLanes<Tag<std::int32_t>> last(last_words);
  for (Index first = 0; first < block.rows; first += tall) {
    const Left* rows[tall];
    Ints sums[tall];
    for_each_constant<tall>([&](auto r) OARLOCK_INLINE_LAMBDA {
      rows[r] = static_cast<const Left*>(
          advance(block.a, std::min(first + r, block.rows - 1) * block.a_row_stride));
      sums[r] = splat(0);
    });
    const auto add_stretch = [&](Index step, const auto& taken) OARLOCK_INLINE_LAMBDA {
      for_each_constant<2 * tall>([&](auto i) OARLOCK_INLINE_LAMBDA {
        const std::integral_constant<int, i % 2> half;
        if (half == 0) prefetch_to_l1(rows[i / 2] + step + tall * block.a_row_stride);
        sums[i / 2] = add_pairs_of_products(pair(rows[i / 2] + step, half, taken),
                                            pair(column + step, half, taken), sums[i / 2]);
      });
    };
    for (Index step = 0; step < whole; step += stretch) add_stretch(step, AllLanes<std::int32_t>());
    if (last_words != 0) add_stretch(whole, last);
    for (Index r = 0; r < std::min<Index>(tall, block.rows - first); ++r) {
      auto& c = *static_cast<std::uint32_t*>(advance(block.c, (first + r) * block.c_row_stride));
      auto sum = static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(Tag<std::int32_t>(), sums[r])));
      for (Index step = whole + 4 * last_words; step < block.depth; ++step)
        sum += static_cast<std::uint32_t>(rows[r][step] * column[step]);
      c = block.epilogue.beta == 0 ? sum : c + sum;
    }
  }
}

template <class Left, class Right>
constexpr Scheme by_column{
    .name = "dots", .repeat = repeat<multiply_by_column<Left, Right>>, .is_dots = true};

}  // namespace

constinit const ByteDots byte_dots{.both_signed = by_column<std::int8_t, std::int8_t>,
                                   .unsigned_rows = by_column<std::uint8_t, std::int8_t>,
                                   .unsigned_column = by_column<std::int8_t, std::uint8_t>};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
