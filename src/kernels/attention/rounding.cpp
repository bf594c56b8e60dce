#include "kernels/attention/rounding.hpp"

#include "kernels/attention/prefetcher.hpp"
#include "kernels/attention/readers.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// A row whose largest is smaller loses precision, so that its scale and its inverse stay normal.
constexpr float least_largest = 0x1p-100F;
constexpr int pairs_per_turn = lanes<float> == 1 ? 1 : 4;

/// The larger of two magnitudes. As integers, NaN is the largest on every CPU.
HWY_INLINE Floats larger(Floats a, Floats b) { return floats_from(hn::Max(bits_of(a), bits_of(b))); }

HWY_INLINE Floats rounded_times(Floats x, Floats factor) { return fma(x, factor, splat(rounding_shift)); }

/// Two results of `rounded_times` in each word.
HWY_INLINE Ints interleaved(Floats low, Floats high) {
  return hn::Or(hn::And(bits_of(low), splat(0xFFFF)), hn::ShiftLeft<16>(bits_of(high)));
}

/// Calls `use(even step, odd step, pair, vector)` down a line of columns. A last odd step is paired with
/// zeros.
template <class Encoding, class Use>
HWY_INLINE void for_each_pair(const Operand& operand, Index steps, Index column, Prefetcher& ahead,
                              const Use& use) {
  typename Encoding::template Reader<1> line(operand, 0, column / floats_per_line);
  const auto take_pair = [&](Index pair, bool is_whole) OARLOCK_INLINE_LAMBDA {
    Floats even[vectors_per_line];
    OARLOCK_UNROLL
    for (int v = 0; v < vectors_per_line; ++v) even[v] = line.get(v);
    line.next();
    OARLOCK_UNROLL
    for (int v = 0; v < vectors_per_line; ++v) use(even[v], is_whole ? line.get(v) : splat(0.0F), pair, v);
    line.next();
  };
  Index pair = 0;
  for (; pair + pairs_per_turn <= steps / 2; pair += pairs_per_turn) {
    ahead.turn();
    OARLOCK_UNROLL
    for (int i = 0; i < pairs_per_turn; ++i) take_pair(pair + i, true);
  }
  for (; 2 * pair < steps; ++pair) take_pair(pair, 2 * pair + 1 < steps);
}

template <class Encoding>
void round_keys(const Operand& shared, Index head_size, Index count, const Staging& to,
                const Ahead& to_fetch) {
  const Operand keys = shared;
  Prefetcher ahead(to_fetch, 3 * ceil_div(count, floats_per_line) * (head_size / 2 / pairs_per_turn));
  for (Index key = 0; key < count; key += floats_per_line) {
    Floats largest[vectors_per_line], factors[vectors_per_line], squares[vectors_per_line][2];
    for (Floats& each : largest) each = splat(least_largest);
    for (auto& both : squares) both[0] = both[1] = splat(0.0F);
    for_each_pair<Encoding>(keys, head_size, key, ahead,
                            [&](Floats even, Floats odd, Index, int v) OARLOCK_INLINE_LAMBDA {
                              largest[v] = larger(largest[v], larger(hn::Abs(even), hn::Abs(odd)));
                            });
    for (int v = 0; v < vectors_per_line; ++v) factors[v] = splat(1.0F) / largest[v];
    for_each_pair<Encoding>(keys, head_size, key, ahead,
                            [&](Floats even, Floats odd, Index, int v) OARLOCK_INLINE_LAMBDA {
                              squares[v][0] = fma(even * factors[v], even * factors[v], squares[v][0]);
                              squares[v][1] = fma(odd * factors[v], odd * factors[v], squares[v][1]);
                            });
    for (int v = 0; v < vectors_per_line; ++v) {
      const Floats norm = hn::Abs(hn::Sqrt(squares[v][0] + squares[v][1]));
      const Floats scale = largest[v] * larger(norm * splat(1 / largest_key_norm), splat(1.0F / 32767));
      store(scale, to.scales + key + v * lanes<float>);
      factors[v] = splat(1.0F) / scale;
    }
    auto* words = to.at<std::int32_t>(0, key);
    for_each_pair<Encoding>(
        keys, head_size, key, ahead, [&](Floats even, Floats odd, Index pair, int v) OARLOCK_INLINE_LAMBDA {
          store(interleaved(rounded_times(even, factors[v]), rounded_times(odd, factors[v])),
                words + pair * floats_per_line + v * lanes<float>);
        });
  }
}

/// The largest magnitude of each value from `first`, for as many as a vector has lanes.
template <class Encoding>
HWY_INLINE Floats largest_of_each(const Operand& values, Index first, Index count, Index size,
                                  Prefetcher& ahead) {
  Floats largest[lanes<float>];
  OARLOCK_UNROLL
  for (Floats& each : largest) each = splat(0.0F);
  for (Index line = 0; line * floats_per_line < size; ++line) {
    typename Encoding::template Reader<1> reader(values, std::min(first, count - 1), line);
    ahead.turn();
    OARLOCK_UNROLL
    for (int i = 0; i < lanes<float>; ++i) {
      OARLOCK_UNROLL
      for (int v = 0; v < vectors_per_line; ++v) largest[i] = larger(largest[i], hn::Abs(reader.get(v)));
      if (first + i + 1 < count) reader.next();
    }
  }
  reduce_each<float>(largest, [](Floats a, Floats b) OARLOCK_INLINE_LAMBDA { return larger(a, b); });
  return largest[0];
}

template <class Encoding>
void round_values(const Operand& shared, Index count, Index size, const Staging& to, const Ahead& to_fetch) {
  const Operand values = shared;
  Prefetcher ahead(to_fetch,
                   ceil_div(size, floats_per_line) * (count / lanes<float> + count / 2 / pairs_per_turn));
  float factors[keys_per_block];
  for (Index first = 0; first < whole_lines(count); first += lanes<float>) {
    const Floats largest = largest_of_each<Encoding>(values, first, count, size, ahead);
    const Floats bounded = larger(largest, splat(least_largest));
    const Floats scale = bounded * splat(1 / largest_value) + (bounded - bounded);
    store(hn::IfThenZeroElse(largest == splat(0.0F), scale), to.scales + first);
    store(splat(1.0F) / scale, factors + first);
  }
  for (Index column = 0; column < size; column += floats_per_line) {
    auto* words = to.at<std::int32_t>(0, column);
    for_each_pair<Encoding>(values, count, column, ahead,
                            [&](Floats even, Floats odd, Index pair, int v) OARLOCK_INLINE_LAMBDA {
                              store(interleaved(rounded_times(even, splat(factors[2 * pair])),
                                                rounded_times(odd, splat(factors[2 * pair + 1]))),
                                    words + pair * floats_per_line + v * lanes<float>);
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

constinit const RoundingKernels rounding_kernels{
    .keys = {round_keys<FloatEncoding<float>>, round_keys<FloatEncoding<Float16>>,
             round_keys<FloatEncoding<BFloat16>>, round_keys<ByteKeys>},
    .values = {round_values<FloatEncoding<float>>, round_values<FloatEncoding<Float16>>,
               round_values<FloatEncoding<BFloat16>>, round_values<ByteValues>},
    .round_to_groups = round_to_groups};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
