#include "kernels/attention/rounding.hpp"

#include "kernels/attention/readers.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// A row whose largest is smaller loses precision, so that its scale and its inverse stay normal.
constexpr float least_largest = 0x1p-100F;

HWY_INLINE Floats elements_at(const Operand& operand, Index step, std::size_t column) {
  const Index offset =
      step * operand.step_stride + static_cast<Index>(column / floats_per_line) * operand.line_stride;
  return load(static_cast<const float*>(advance(operand.data, offset)) + column % floats_per_line);
}

/// The larger of two magnitudes. As integers, NaN is the largest on every CPU.
HWY_INLINE Floats larger(Floats a, Floats b) { return floats_from(hn::Max(bits_of(a), bits_of(b))); }

HWY_INLINE Floats rounded_times(Floats x, Floats factor) { return fma(x, factor, splat(rounding_shift)); }

/// Two results of `rounded_times` in each word.
HWY_INLINE Ints interleaved(Floats low, Floats high) {
  return hn::Or(hn::And(bits_of(low), splat(0xFFFF)), hn::ShiftLeft<16>(bits_of(high)));
}

/// Calls `use(even step, odd step, pair)` down a vector of columns. A last odd step is padded with zeros.
template <class Use>
HWY_INLINE void for_each_pair(const Operand& operand, Index steps, Index column, const Use& use) {
#pragma GCC unroll 4
  for (Index pair = 0; pair < steps / 2; ++pair)
    use(elements_at(operand, 2 * pair, column), elements_at(operand, 2 * pair + 1, column), pair);
  if (steps % 2 != 0) use(elements_at(operand, steps - 1, column), splat(0.0F), steps / 2);
}

void round_keys(const Operand& shared, Index head_size, Index count, const Staging& to) {
  const Operand keys = shared;
  for (Index key = 0; key < whole_lines(count); key += lanes<float>) {
    Floats largest = splat(least_largest);
    for_each_pair(keys, head_size, key, [&](Floats even, Floats odd, Index) OARLOCK_INLINE_LAMBDA {
      largest = larger(largest, larger(hn::Abs(even), hn::Abs(odd)));
    });
    const Floats inverse = splat(1.0F) / largest;
    Floats even_squares = splat(0.0F), odd_squares = splat(0.0F);
    for_each_pair(keys, head_size, key, [&](Floats even, Floats odd, Index) OARLOCK_INLINE_LAMBDA {
      even_squares = fma(even * inverse, even * inverse, even_squares);
      odd_squares = fma(odd * inverse, odd * inverse, odd_squares);
    });
    const Floats norm = hn::Abs(hn::Sqrt(even_squares + odd_squares));
    const Floats scale = largest * larger(norm * splat(1 / largest_key_norm), splat(1.0F / 32767));
    store(scale, to.scales + key);
    const Floats factor = splat(1.0F) / scale;
    auto* words = to.at<std::int32_t>(0, key);
    for_each_pair(keys, head_size, key, [&](Floats even, Floats odd, Index pair) OARLOCK_INLINE_LAMBDA {
      store(interleaved(rounded_times(even, factor), rounded_times(odd, factor)),
            words + pair * floats_per_line);
    });
  }
}

void round_values(const Operand& shared, Index count, Index value_size, const Staging& to) {
  const Operand values = shared;
  const Index columns = whole_lines(value_size);
  float factors[keys_per_block];
  for (Index first = 0; first < whole_lines(count); first += lanes<float>) {
    Floats largest[lanes<float>] = {};
    for (Index column = 0; column < columns; column += lanes<float>) {
      OARLOCK_UNROLL
      for (int i = 0; i < lanes<float>; ++i)
        largest[i] = larger(largest[i], hn::Abs(elements_at(values, std::min(first + i, count - 1), column)));
    }
    reduce_each<float>(largest, [](Floats a, Floats b) OARLOCK_INLINE_LAMBDA { return larger(a, b); });
    const Floats bounded = larger(largest[0], splat(least_largest));
    const Floats scale = bounded * splat(1 / largest_value) + (bounded - bounded);
    store(hn::IfThenZeroElse(largest[0] == splat(0.0F), scale), to.scales + first);
    store(splat(1.0F) / scale, factors + first);
  }
  for (Index column = 0; column < columns; column += lanes<float>) {
    auto* words = to.at<std::int32_t>(0, column);
    for_each_pair(values, count, column, [&](Floats even, Floats odd, Index pair) OARLOCK_INLINE_LAMBDA {
      store(interleaved(rounded_times(even, splat(factors[2 * pair])),
                        rounded_times(odd, splat(factors[2 * pair + 1]))),
            words + pair * floats_per_line);
    });
  }
}

bool round_to_groups(const float* row, Index groups, std::int8_t* bytes, float* scales) {
  for (Index group = 0; group < groups; ++group, row += int8_group, bytes += int8_group) {
    Ints magnitudes = splat(0);
    for (Index i = 0; i < int8_group; i += lanes<float>)
      magnitudes = hn::Max(magnitudes, bits_of(hn::Abs(load(row + i))));
    const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Tag<std::int32_t>(), magnitudes)));
    if (!std::isfinite(largest)) return false;
    // With 16 bits to a scale its products are exact, so what is stored rounds to itself.
    const auto scale = std::bit_cast<float>(std::bit_cast<std::uint32_t>(largest / 127) & ~0xFFU);
    scales[group] = std::isnormal(scale) ? scale : 0;
    const Floats factor = splat(std::isnormal(scale) ? 1 / scale : 0);
    for (Index i = 0; i < int8_group; i += lanes<float>) {
      const hn::Rebind<std::int8_t, Tag<float>> narrow;
      const Ints whole = bits_of(rounded_times(load(row + i), factor)) - bits_of(splat(rounding_shift));
      hn::StoreU(hn::DemoteTo(narrow, whole), narrow, bytes + i);
    }
  }
  return true;
}

}  // namespace

constinit const RoundingKernels rounding_kernels{round_keys, round_values, round_to_groups};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
