#pragma once

#include "kernels/product/kernels.hpp"
#include "kernels/quantized/rounding.hpp"
#include "kernels/rows/lane_sums.hpp"
#include "kernels/shuffles.hpp"

// Rounding rows to int16. Each is staged as its unit, its scale, and its integers.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

inline Index int16_row_bytes(Index inputs) { return 2 * sizeof(float) + 2 * round_up(inputs, cache_line); }

/// For each row, a vector of its largest magnitudes, and one of its squares times `factor`. Those are summed
/// in 16 lanes whatever the instruction set, and then by halves down to a vector. Several rows are taken at
/// once, as each sum waits for the one before.
template <int Rows>
HWY_INLINE void measure_rows(const void* first, Index stride, Index count, float factor, Floats* largest,
                             Floats* squares) {
  constexpr int width = lanes<float>, parts = fixed_lanes / width;
  Floats sums[Rows][parts];
  Ints magnitudes[Rows];  // As integers, they keep their order and NaN is the largest.
  for_each_constant<Rows * parts>([&](auto i) OARLOCK_INLINE_LAMBDA {
    sums[i / parts][i % parts] = splat(0.0F);
    magnitudes[i / parts] = splat(0);
  });
  const auto add = [&](Index input, auto part, const auto& taken) OARLOCK_INLINE_LAMBDA {
    for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
      const Floats given =
          taken.load(static_cast<const float*>(advance(first, r * stride)) + input + part * width);
      const Floats values = factor == 1 ? given : given * splat(factor);
      magnitudes[r] = hn::Max(magnitudes[r], bits_of(hn::Abs(given)));
      sums[r][part] = fma(values, values, sums[r][part]);
    });
  };
  const Index whole = count / fixed_lanes * fixed_lanes;
  for (Index input = 0; input < whole; input += fixed_lanes)
    for_each_constant<parts>([&](auto part) OARLOCK_INLINE_LAMBDA { add(input, part, AllLanes<float>()); });
  for_each_constant<parts>([&](auto part) OARLOCK_INLINE_LAMBDA {
    if (const Index left = count - whole - part * width; left > 0)
      add(whole, part, FirstLanes<Tag<float>>(std::min<Index>(left, width)));
  });
  for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
    OARLOCK_UNROLL
    for (int half = parts / 2; half > 0; half /= 2) {
      OARLOCK_UNROLL
      for (int part = 0; part < half; ++part) sums[r][part] = sums[r][part] + sums[r][part + half];
    }
    largest[r] = floats_from(magnitudes[r]);
    squares[r] = sums[r][0];
  });
}

/// Reverses the bits of the lanes' numbers, so that adding neighbours gives the bits of `add_by_halves`.
HWY_INLINE Floats with_halves_as_neighbours(Floats values) {
#if HWY_TARGET == HWY_AVX3
  const __m512i order = _mm512_setr_epi32(0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15);
  return Floats{_mm512_maskz_permutexvar_ps(0xFFFF, order, values.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Floats{_mm256_permutevar8x32_ps(values.raw, _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7))};
#elif HWY_TARGET == HWY_NEON
  return Floats(vzip1q_f32(values.raw, vextq_f32(values.raw, values.raw, 2)));
#else
  return values;
#endif
}

/// Writes one row, and prefetches the row that lies `ahead` bytes on. `scaled` takes a vector of it.
template <class Scale>
HWY_INLINE void write_int16_row(const RowsToStage& rows, Index r, float unit, float scale, Index ahead,
                                const Scale& scaled) {
  constexpr Index width = lanes<float>;
  const auto rounded = [&](Floats values) OARLOCK_INLINE_LAMBDA {
    return bits_of(scaled(values) + splat(rounding_shift)) - bits_of(splat(rounding_shift));
  };
  const auto* row = static_cast<const float*>(advance(rows.from, r * rows.from_stride));
  auto* header = static_cast<float*>(advance(rows.to, r * rows.to_stride));
  auto* words = reinterpret_cast<std::int32_t*>(header + 2);
  const Index inputs = rows.inputs;
  header[0] = unit;
  header[1] = scale;
  Index input = 0;
  for (; input + 2 * width <= inputs; input += 2 * width) {
    for (Index line = 0; line < 2 * width; line += panel_width)
      prefetch_to_l1(advance(row + input + line, ahead));
    store(as_shorts(rounded(load(row + input)), rounded(load(row + input + width))), words + input / 2);
  }
  if (input == inputs) return;
  const auto rest_from = [&](Index first) OARLOCK_INLINE_LAMBDA {
    if (first >= inputs) return splat(0);
    return rounded(FirstLanes<Tag<float>>(std::min(inputs - first, width)).load(row + first));
  };
  store(as_shorts(rest_from(input), rest_from(input + width)), words + input / 2);
}

inline void stage_int16_row(const RowsToStage& rows, Index r) {
  const void* row = advance(rows.from, r * rows.from_stride);
  Floats magnitudes, squares;
  measure_rows<1>(row, 0, rows.inputs, 1, &magnitudes, &squares);
  const auto largest =
      std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Tag<std::int32_t>(), bits_of(magnitudes))));
  const Unit unit(largest);
  if (unit.inverse != 1) measure_rows<1>(row, 0, rows.inputs, unit.inverse, &magnitudes, &squares);
  const float norm = std::sqrt(add_by_halves(Tag<float>(), squares));
  const float scale = unit.is_finite ? std::max(norm / int16_norm, largest * unit.inverse / 32767) : 0;
  const Floats inverse = splat(unit.inverse), factor = splat(scale == 0 ? 0 : 1 / scale);
  write_int16_row(rows, r, unit.value, scale, rows.from_stride, [&](Floats values) OARLOCK_INLINE_LAMBDA {
    return scale == 0 ? splat(0.0F) : values * inverse * factor;
  });
}

/// The same for as many rows as a vector has lanes, which then find their scales together. Returns false,
/// with nothing written, if a row needs a unit.
inline bool stage_int16_band(const RowsToStage& rows, Index first) {
  constexpr int width = lanes<float>, together = std::clamp(width / 2, 1, 4);
  Floats largest[width], squares[width];
  for_each_constant<width / together>([&](auto part) OARLOCK_INLINE_LAMBDA {
    measure_rows<together>(advance(rows.from, (first + part * together) * rows.from_stride), rows.from_stride,
                           rows.inputs, 1, largest + part * together, squares + part * together);
  });
  OARLOCK_UNROLL
  for (Floats& sums : squares) sums = with_halves_as_neighbours(sums);
  total_each<float>(squares);
  reduce_each<float>(largest, [](Floats a, Floats b) OARLOCK_INLINE_LAMBDA {
    return floats_from(hn::Max(bits_of(a), bits_of(b)));
  });
  const auto is_zero = hn::RebindMask(Tag<float>(), bits_of(largest[0]) == splat(0));
  const auto is_usual = hn::And(largest[0] >= splat(Unit::least_usual), largest[0] < splat(Unit::past_usual));
  if (!hn::AllTrue(Tag<float>(), hn::Or(is_zero, is_usual))) return false;

  const Floats scale = hn::Max(hn::Sqrt(squares[0]) / splat(int16_norm), largest[0] / splat(32767.0F));
  float scales[width], factors[width];
  store(scale, scales);
  store(hn::IfThenZeroElse(is_zero, splat(1.0F) / scale), factors);
  for (int r = 0; r < width; ++r) {
    const Floats factor = splat(factors[r]);
    write_int16_row(rows, first + r, 1, scales[r], width * rows.from_stride,
                    [&](Floats values) OARLOCK_INLINE_LAMBDA { return values * factor; });
  }
  return true;
}

inline void stage_int16(const RowsToStage& given) {
  constexpr Index band = lanes<float>;
  const RowsToStage rows = given;  // Stores cannot change a copy.
  for (Index first = 0; first < rows.rows; first += band) {
    // A short last band overlaps the one before, if that is less work than its rows one by one.
    const Index left = rows.rows - first;
    const bool is_band = left >= band || (first > 0 && 3 * left > band);
    if (is_band && stage_int16_band(rows, std::min(first, rows.rows - band))) continue;
    for (Index r = first; r < first + std::min(left, band); ++r) stage_int16_row(rows, r);
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
