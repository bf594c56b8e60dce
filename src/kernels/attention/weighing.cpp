#include "kernels/attention/weighing.hpp"

#include "kernels/math.hpp"
#include "kernels/rows/lane_sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

using V = Vec<float>;
constexpr int width = lanes<float>;
constexpr float hidden = -std::numeric_limits<float>::infinity();

void hide_unflagged(float* scores, const std::uint8_t* flags, Index count) {
  const Tag<std::int32_t> words;
  Index i = 0;
  for (; i + width <= count; i += width) {
    const auto wide = hn::PromoteTo(words, hn::LoadU(hn::Rebind<std::uint8_t, Tag<float>>(), flags + i));
    store(hn::IfThenElse(hn::RebindMask(Tag<float>(), wide == hn::Zero(words)), splat(hidden),
                         load(scores + i)),
          scores + i);
  }
  for (; i < count; ++i) scores[i] = flags[i] != 0 ? scores[i] : hidden;
}

void add_mask(float* scores, const float* addends, Index count) {
  for_each_lanes<float>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    const V addend = some.load(addends + i);
    some.store(hn::IfThenElse(addend == splat(hidden), addend, some.load(scores + i) + addend), scores + i);
  });
}

/// What to subtract from scores whose largest is this. Where all are hidden, -∞ - -∞ would be NaN.
HWY_INLINE V reference_for(V largest) { return hn::IfThenZeroElse(largest == splat(hidden), largest); }

HWY_INLINE void weigh_lines(float* scores, Index rows, KeyRange lines, const KeyRange* seen, Records block) {
  const Tag<float> d;
  // Two passes, so that one row's maximum is found while the last one's crosses the lanes.
  for (Index row = 0; row < rows; ++row) {
    float* score = scores + row * keys_per_block;
    V largest = splat(hidden);
    if (seen[row].begin <= lines.begin && seen[row].end >= lines.end) {
#pragma GCC unroll 8
      for (Index i = lines.begin; i < lines.end; i += width) largest = hn::Max(largest, load(score + i));
    } else {
      const V begin = splat(static_cast<float>(seen[row].begin));
      const V end = splat(static_cast<float>(seen[row].end));
      V key = hn::Iota(d, static_cast<float>(lines.begin));
      for (Index i = lines.begin; i < lines.end; i += width, key = key + splat(float{width})) {
        const V kept = hn::IfThenElse(hn::And(key >= begin, key < end), load(score + i), splat(hidden));
        store(kept, score + i);
        largest = hn::Max(largest, kept);
      }
    }
    block.largest(row) = hn::GetLane(hn::MaxOfLanes(d, largest));
  }
  for (Index row = 0; row < rows; ++row) {
    float* score = scores + row * keys_per_block;
    const V reference = reference_for(splat(block.largest(row)));
    LaneSums<float> sums;
#pragma GCC unroll 2
    for (Index line = lines.begin; line < lines.end; line += fixed_lanes) {
      sums.add(line, [&](Index i) OARLOCK_INLINE_LAMBDA {
        const V weight = Math<float>::decay(load(score + i) - reference);
        store(weight, score + i);
        return weight;
      });
    }
    sums.write(block.weight_sums(row));
  }
}

void weigh(float* scores, Index rows, KeyRange lines, const KeyRange* seen, Records block) {
  // Most blocks are whole, and loops of a known length are cheaper.
  if (lines.end - lines.begin == keys_per_block)
    return weigh_lines(scores, rows, {0, keys_per_block}, seen, block);
  weigh_lines(scores, rows, lines, seen, block);
}

void fold(Records block, Index rows, Records totals) {
  float old_factors[round_up(most_weighed_rows, width)] = {};
  float new_factors[round_up(most_weighed_rows, width)] = {};
  for (Index row = 0; row < rows; ++row) {
    const float largest = std::max(totals.largest(row), block.largest(row));
    const float reference = largest == hidden ? 0 : largest;
    old_factors[row] = std::exchange(totals.largest(row), largest) - reference;
    new_factors[row] = block.largest(row) - reference;
  }
  for (Index row = 0; row < rows; row += width) {
    store(Math<float>::decay(load(old_factors + row)), old_factors + row);
    store(Math<float>::decay(load(new_factors + row)), new_factors + row);
  }
  for (Index row = 0; row < rows; ++row) {
    const V old_factor = splat(old_factors[row]);
    const V new_factor = splat(new_factors[row]);
    const float* added = block.values(row);
    float* total = totals.values(row);
    for (Index i = 0; i < block.value_floats + floats_per_line; i += width)
      store(fma(load(added + i), new_factor, load(total + i) * old_factor), total + i);
  }
}

bool finish(Records record, Index count, float* out) {
  const float weight = LaneSums<float>(record.weight_sums(0)).total();
  const V inverse = splat(weight == 0 ? 0 : 1 / weight);
  auto is_finite = hn::IsFinite(inverse);
  for_each_lanes<float>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    // Adding 0 settles the sign of a zero, which hidden keys could otherwise turn.
    const V value = fma(some.load(record.values(0) + i), inverse, splat(0.0F));
    is_finite = hn::And(is_finite, hn::IsFinite(value));
    some.store(value, out + i);
  });
  return hn::AllTrue(Tag<float>(), is_finite);
}

}  // namespace

constinit const AttentionKernels attention_kernels{hide_unflagged, add_mask, weigh, fold, finish};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
