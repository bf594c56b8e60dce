#include "kernels/attention/weighing.hpp"

#include "kernels/attention/rounding.hpp"
#include "kernels/math.hpp"
#include "kernels/quantized/rounding.hpp"
#include "kernels/rows/lane_sums.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

constexpr int width = lanes<float>;
constexpr float hidden = -std::numeric_limits<float>::infinity();

void cap(float* scores, Index count, float limit) {
  const Floats inverse = splat(1 / limit);
#pragma GCC unroll 4
  for (Index i = 0; i < count; i += width)
    store(Math<float>::tanh(load(scores + i) * inverse) * splat(limit), scores + i);
}

void tilt(float* scores, Range keys, float slope, Index position) {
  const Floats own = splat(static_cast<float>(position));
  Floats key = hn::Iota(Tag<float>(), static_cast<float>(keys.begin));
  for (Index i = keys.begin; i < keys.end; i += width, key = key + splat(float{width}))
    store(fma(hn::Abs(own - key), splat(-slope), load(scores + i)), scores + i);
}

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

void add_mask(float* scores, const float* addends, Index count, float factor) {
  for_each_lanes<float>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    const Floats addend = some.load(addends + i);
    const Floats sum = fma(addend, splat(factor), some.load(scores + i));
    some.store(hn::IfThenElse(addend == splat(hidden), addend, sum), scores + i);
  });
}

/// What to subtract from scores whose largest is this. Where all are hidden, -∞ - -∞ would be NaN.
HWY_INLINE Floats reference_for(Floats largest) {
  return hn::IfThenZeroElse(largest == splat(hidden), largest);
}

/// Raises some rows' largest scores to those of later blocks, and writes the factors for both sides.
HWY_INLINE void raise_largest(float* largest, Floats later, Index rows, float* old_factors,
                              float* new_factors) {
  const FirstLanes<Tag<float>> some(std::min<Index>(rows, width));
  const Floats earlier = some.load(largest);
  const Floats both = hn::IfThenElse(earlier < later, later, earlier);
  some.store(both, largest);
  store(Math<float>::decay(earlier - reference_for(both)), old_factors);
  store(Math<float>::decay(later - reference_for(both)), new_factors);
}

HWY_INLINE void fold_floats(const float* later, Index count, float old_factor, float new_factor,
                            float* total) {
  for (Index i = 0; i < count; i += width)
    store(fma(load(later + i), splat(new_factor), load(total + i) * splat(old_factor)), total + i);
}

/// A vector for each row, to be reduced a square at a time.
class RowVectors {
 public:
  HWY_INLINE explicit RowVectors(Index rows) {
    for (Index row = rows; row % width != 0; ++row) vectors_[row / width][row % width] = splat(0.0F);
  }
  HWY_INLINE Floats& operator[](std::size_t row) { return vectors_[row / width][row % width]; }
  HWY_INLINE Floats largest(std::size_t first) {
    Floats square[width];
    OARLOCK_UNROLL
    for (int i = 0; i < width; ++i) square[i] = vectors_[first / width][i];
    reduce_each<float>(square, [](Floats a, Floats b) OARLOCK_INLINE_LAMBDA { return hn::Max(a, b); });
    return square[0];
  }

 private:
  Floats vectors_[ceil_div(most_weighed_rows, width)][width];
};

/// Hides what rows have not seen, and finds their factors and what to subtract from their scores.
HWY_INLINE void find_references(const Meeting& meeting, Range keys, ForEachRow& references,
                                Factors& factors) {
  RowVectors tops(meeting.rows);
  for (Index row = 0; row < meeting.rows; ++row) {
    float* score = meeting.scores + row * keys_per_block;
    const Range seen = meeting.seen[row];
    Floats largest = splat(hidden);
    if (seen.begin <= keys.begin && seen.end >= keys.end) {
#pragma GCC unroll 8
      for (Index i = keys.begin; i < keys.end; i += width) largest = hn::Max(largest, load(score + i));
    } else {
      const Floats begin = splat(static_cast<float>(seen.begin)), end = splat(static_cast<float>(seen.end));
      Floats key = hn::Iota(Tag<float>(), static_cast<float>(keys.begin));
      for (Index i = keys.begin; i < keys.end; i += width, key = key + splat(float{width})) {
        const Floats kept = hn::IfThenElse(hn::And(key >= begin, key < end), load(score + i), splat(hidden));
        store(kept, score + i);
        largest = hn::Max(largest, kept);
      }
    }
    tops[row] = largest;
  }
  for (Index row = 0; row < meeting.rows; row += width) {
    const Floats largest = tops.largest(row);
    store(reference_for(largest), references + row);
    raise_largest(meeting.totals.largest + row, largest, meeting.rows - row, factors.old_factors + row,
                  factors.new_factors + row);
  }
}

/// Maps a row's scores in place, and folds the weights into its totals. `weigh(score, key, vector of its
/// line)` gives the weight, and leaves what is to be stored. All of a bundle is loaded before any is stored,
/// so that the compiler can interleave the long chains of exp.
template <class Weigh>
HWY_INLINE void weigh_row(const Meeting& meeting, const Factors& factors, Index row, Range keys,
                          const Weigh& weigh) {
  constexpr int longest = std::max(vector_registers / 4 * width / int{floats_per_line}, 1);
  float* scores = meeting.scores + row * keys_per_block;
  LaneSums<float> sums;
  Index first = keys.begin;
  const auto take_bundles = [&](auto lines) OARLOCK_INLINE_LAMBDA {
    constexpr int count = lines * floats_per_line;
    for (; first + count <= keys.end; first += count) {
      Floats bundle[count / width];
      OARLOCK_UNROLL
      for (int i = 0; i < count; i += width) bundle[i / width] = load(scores + first + i);
      OARLOCK_UNROLL
      for (int line = 0; line < count; line += floats_per_line)
        sums.add(line, [&](Index i) OARLOCK_INLINE_LAMBDA {
          return weigh(bundle[i / width], first + i, i % floats_per_line / width);
        });
      OARLOCK_UNROLL
      for (int i = 0; i < count; i += width) store(bundle[i / width], scores + first + i);
    }
  };
  for_each_constant<std::bit_width(unsigned{longest})>([&](auto halvings) OARLOCK_INLINE_LAMBDA {
    take_bundles(std::integral_constant<int, (longest >> halvings)>());
  });
  float block[floats_per_line];
  sums.write(block);
  fold_floats(block, floats_per_line, factors.old_factors[row], factors.new_factors[row],
              meeting.totals.weight_sums(row));
}

/// The totals of 16 sums each, added by halves, for as many of some rows as a vector has lanes.
HWY_INLINE Floats totals_of(const float* sums, Index stride, Index rows) {
  Floats parts[floats_per_line / width][width];
  OARLOCK_UNROLL
  for (int part = 0; part < floats_per_line / width; ++part) {
    OARLOCK_UNROLL
    for (int row = 0; row < width; ++row)
      parts[part][row] = load(sums + std::min<Index>(row, rows - 1) * stride + part * width);
    transpose_square<float>(parts[part]);
  }
  const auto sum = [&](int i) OARLOCK_INLINE_LAMBDA -> Floats& { return parts[i / width][i % width]; };
  for_each_constant<4>([&](auto round) OARLOCK_INLINE_LAMBDA {
    constexpr int half = floats_per_line / 2 >> round;
    OARLOCK_UNROLL
    for (int i = 0; i < half; ++i) sum(i) = sum(i) + sum(i + half);
  });
  return sum(0);
}

/// Most blocks are whole, and loops of a known length are cheaper.
template <class Use>
HWY_INLINE void with_keys_of(const Meeting& meeting, const Use& use) {
  meeting.keys.size() == keys_per_block ? use(Range{0, keys_per_block}) : use(meeting.keys);
}

void weigh(const Meeting& meeting, Factors& factors) {
  with_keys_of(meeting, [&](Range keys) OARLOCK_INLINE_LAMBDA {
    ForEachRow references;
    find_references(meeting, keys, references, factors);
    for (Index row = 0; row < meeting.rows; ++row) {
      const Floats reference = splat(references[row]);
      weigh_row(meeting, factors, row, keys, [&](Floats& score, Index, Index) OARLOCK_INLINE_LAMBDA {
        return score = Math<float>::decay(score - reference);
      });
    }
  });
}

/// The unit of each row's weights: as small as int16 allows for the largest, and i32 for their products.
HWY_INLINE Floats weight_scales_for(Floats largest, Floats sum) {
  const Floats scale = hn::Max(largest * splat(1.0F / 32767), sum * splat(1.0F / largest_weight_sum));
  // A value that is not finite has made the sum NaN.
  return hn::Max(scale, splat(0x1p-125F)) + (sum - sum);
}

void weigh_in_int16(const Meeting& meeting, Factors& factors) {
  constexpr float least_exponent = -60;  // Products of smaller weights could be subnormal, and slow.
  const float* value_scales = meeting.value_scales;
  with_keys_of(meeting, [&](Range keys) OARLOCK_INLINE_LAMBDA {
    ForEachRow references, inverses;
    find_references(meeting, keys, references, factors);
    RowVectors tops(meeting.rows);
    float sums[whole_lines(most_weighed_rows)][floats_per_line];
    for (Index row = 0; row < meeting.rows; ++row) {
      const Floats reference = splat(references[row]);
      Floats largest = splat(0.0F), sum[floats_per_line / width];
      for (Floats& each : sum) each = splat(0.0F);
      weigh_row(meeting, factors, row, keys, [&](Floats& score, Index key, Index part) OARLOCK_INLINE_LAMBDA {
        const Floats exponent = score - reference;
        const Floats weight =
            Math<float>::zero_below(least_exponent, exponent, Math<float>::rough_exp(exponent));
        score = Math<float>::zero_below(least_exponent, exponent, weight * load(value_scales + key));
        largest = hn::Max(largest, score);
        sum[part] = sum[part] + score;
        return weight;
      });
      tops[row] = largest;
      for (int v = 0; v < floats_per_line / width; ++v) store(sum[v], sums[row] + v * width);
    }
    for (Index row = 0; row < meeting.rows; row += width) {
      const Floats scales =
          weight_scales_for(tops.largest(row), totals_of(sums[row], floats_per_line, meeting.rows - row));
      store(scales, factors.weight_scales + row);
      store(splat(1.0F) / scales, inverses + row);
    }
    for (Index row = 0; row < meeting.rows; ++row) {
      float* score = meeting.scores + row * keys_per_block;
      const Floats inverse = splat(inverses[row]);
      const auto rounded = [&](Index i) OARLOCK_INLINE_LAMBDA {
        return bits_of(fma(load(score + i), inverse, splat(rounding_shift))) - bits_of(splat(rounding_shift));
      };
#pragma GCC unroll 4
      for (Index i = keys.begin & Index{-2} * width; i < keys.end; i += Index{2} * width)
        store(floats_from(as_shorts(rounded(i), rounded(i + width))), score + i / 2);
    }
  });
}

void fold(Totals later, Index rows, Totals totals) {
  for (Index first = 0; first < rows; first += width) {
    const Index count = std::min<Index>(rows - first, width);
    float old_factors[width], new_factors[width];
    raise_largest(totals.largest + first, FirstLanes<Tag<float>>(count).load(later.largest + first), count,
                  old_factors, new_factors);
    for (Index row = 0; row < count; ++row) {
      fold_floats(later.values(first + row), later.stride(), old_factors[row], new_factors[row],
                  totals.values(first + row));
    }
  }
}

bool finish(Totals totals, Index rows, Index count, float* const* results) {
  ForEachRow inverses;
  for (Index row = 0; row < rows; row += width) {
    const Floats weights = totals_of(totals.weight_sums(row), totals.stride(), rows - row);
    store(hn::IfThenZeroElse(weights == splat(0.0F), splat(1.0F) / weights), inverses + row);
  }
  Ints magnitudes = splat(0);
  for (Index row = 0; row < rows; ++row) {
    const Floats inverse = splat(inverses[row]);
    const float* sums = totals.values(row);
    float* out = results[row];
    for_each_lanes<float>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
      // Adding 0 settles the sign of a zero, which hidden keys could otherwise turn.
      const Floats value = fma(some.load(sums + i), inverse, splat(0.0F));
      magnitudes = hn::Max(magnitudes, bits_of(hn::Abs(value)));
      some.store(value, out + i);
    });
  }
  return hn::AllTrue(Tag<float>(), hn::IsFinite(floats_from(magnitudes)));
}

}  // namespace

constinit const AttentionKernels attention_kernels{cap,   tilt,           hide_unflagged, add_mask,
                                                   weigh, weigh_in_int16, fold,           finish};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
