#pragma once

#include <bit>
#include <limits>

#include "kernels/product/shuffles.hpp"
#include "kernels/quantized/format.hpp"

// Quantizing rows of activations.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Calls `use(values, index)` on each vector of a row. The last is padded with zeros.
template <class Use>
HWY_INLINE void for_each_vector(const float* row, Index count, const Use& use) {
  Index i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) use(load(row + i), i);
  if (i < count) use(FirstLanes<Tag<float>>(count - i).load(row + i), i);
}

/// NaN if any is: as integers, magnitudes keep their order and NaN is the largest.
HWY_INLINE float largest_magnitude(const float* row, Index count) {
  Ints magnitudes = splat(0);
  for_each_vector(row, count, [&](Floats values, Index) OARLOCK_INLINE_LAMBDA {
    magnitudes = hn::Max(magnitudes, bits_of(hn::Abs(values)));
  });
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Tag<std::int32_t>(), magnitudes)));
}

/// The power of two that a row is divided by, so that no scale nears overflow or underflow. It is 1 unless
/// the largest magnitude lies outside [2⁻¹⁶, 2⁴⁹), and NaN if that is not finite.
struct Unit {
  HWY_INLINE explicit Unit(float largest) {
    const int exponent = std::bit_cast<int>(largest) >> 23;
    const int excess = exponent - std::clamp(exponent, 127 - 16, 127 + 48);
    is_finite = exponent < 255;
    value = is_finite ? std::bit_cast<float>((127 + excess) << 23) : std::numeric_limits<float>::quiet_NaN();
    inverse = std::bit_cast<float>((127 - excess) << 23);
  }

  bool is_finite;
  float value;
  float inverse;
};

/// Quantizes groups of int8, one in each lane, so that no maximum or sum crosses lanes.
template <class Format>
class ByteStager {
  static constexpr int width = lanes<float>;
  static constexpr int most_words = 32;
  static constexpr float zeros[activation_group] = {};

 public:
  static void stage(const RowsToStage& rows) {
    ByteStager stager(rows.run);
    for (Index r = 0; r < rows.rows; ++r) {
      const auto* row = static_cast<const float*>(advance(rows.from, r * rows.from_stride));
      auto* out = static_cast<float*>(advance(rows.to, r * rows.to_stride));
      const Unit unit(largest_magnitude(row, rows.inputs));
      *out++ = unit.value;
      for (Index input = 0; input < rows.inputs; input += activation_group, out += stager.words_)
        stager.add(unit.is_finite ? row + input : zeros, rows.inputs - input, unit.inverse, out);
    }
    if (stager.count_ > 0) stager.flush();
  }

 private:
  HWY_INLINE explicit ByteStager(int run)
      : run_(run),
        words_(activation_group / run * StagedForm{{}, run, Format::words_per_step}.words_per_run()) {}

  HWY_INLINE void add(const float* from, Index inputs, float inverse, float* to) {
    if (inputs < activation_group) {
      std::fill(std::copy_n(from, inputs, padded_[count_]), std::end(padded_[count_]), 0.0F);
      from = padded_[count_];
    }
    from_[count_] = from;
    to_[count_] = to;
    inverses_[count_] = inverse;
    if (++count_ == width) flush();
  }

  HWY_NOINLINE void flush() {
    std::fill(from_ + count_, from_ + width, zeros);
    Floats values[activation_group];
    Floats largest = splat(0.0F);
    for (int first = 0; first < activation_group; first += width) {
      Floats square[width];
      for_each_constant<width>([&](auto i) OARLOCK_INLINE_LAMBDA { square[i] = load(from_[i] + first); });
      transpose_square<float>(square);
      for_each_constant<width>([&](auto i) OARLOCK_INLINE_LAMBDA {
        values[first + i] = square[i] * load(inverses_);
        largest = hn::Max(largest, hn::Abs(values[first + i]));
      });
    }
    const Floats factor = splat(127.0F) / hn::Max(largest, splat(0x1p-120F));
    Ints words[most_words];
    Ints* next = words;
    for (int first = 0; first < activation_group; first += run_)
      next = quantize_run(values + first, factor, largest / splat(127.0F), next);
    std::fill(next, words + round_up(words_, width), splat(0));
    scatter(words);
    count_ = 0;
  }

  /// The start is minus what weights of 0 would sum to.
  HWY_INLINE Ints* quantize_run(const Floats* values, Floats factor, Floats scale, Ints* out) const {
    Ints& start = *out++;
    Ints of_zeros = splat(0);
    Ints sum = splat(0);
    for (int step = 0; step < run_ / 4; ++step, out += Format::words_per_step) {
      Ints word = splat(0);
      for_each_constant<4>([&](auto byte) OARLOCK_INLINE_LAMBDA {
        const Ints whole = hn::NearestInt(values[Format::input_at(step, byte)] * factor);
        word = hn::Or(logical_shift_right<8>(word), hn::ShiftLeft<24>(whole));
        sum = sum + whole;
      });
      of_zeros =
          Format::multiply_add(Format::stage(word, out), splat(Format::in_each_byte(Format::bias)), of_zeros);
    }
    start = Format::negated(of_zeros);
    *out++ = bits_of(scale);
    *out++ = bits_of(hn::ConvertTo(Tag<float>(), sum) * scale);
    return out;
  }

  HWY_INLINE void scatter(const Ints* words) const {
    for (int first = 0; first < words_; first += width) {
      Floats square[width];
      for_each_constant<width>([&](auto i)
                                   OARLOCK_INLINE_LAMBDA { square[i] = floats_from(words[first + i]); });
      transpose_square<float>(square);
      const FirstLanes<Tag<float>> some(std::min(words_ - first, width));
      for_each_constant<width>([&](auto i) OARLOCK_INLINE_LAMBDA {
        if (i < count_) some.store(square[i], to_[i] + first);
      });
    }
  }

  int run_;
  int words_;  // Of one group.
  int count_ = 0;
  const float* from_[width];
  float* to_[width];
  float inverses_[width] = {};
  float padded_[width][activation_group];
};

/// The squares of a row times `factor`, summed in 16 lanes whatever the instruction set, and then by halves.
HWY_INLINE float sum_of_squares(const float* row, Index count, float factor) {
  constexpr int width = lanes<float>;
  Floats sums[16 / width];
  for (Floats& sum : sums) sum = splat(0.0F);
  for_each_vector(row, count, [&](Floats values, Index i) OARLOCK_INLINE_LAMBDA {
    Floats& sum = sums[i % 16 / width];
    sum = fma(values * splat(factor), values * splat(factor), sum);
  });
  float each[16];
  for (int i = 0; i < 16; i += width) store(sums[i / width], each + i);
  for (int half = 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) each[i] += each[i + half];
  }
  return each[0];
}

inline void stage_int16(const RowsToStage& rows) {
  const hn::Rebind<std::int16_t, Tag<float>> shorts;
  for (Index r = 0; r < rows.rows; ++r) {
    const auto* row = static_cast<const float*>(advance(rows.from, r * rows.from_stride));
    auto* words = static_cast<float*>(advance(rows.to, r * rows.to_stride));
    auto* integers = reinterpret_cast<std::int16_t*>(words + 2);
    const float largest = largest_magnitude(row, rows.inputs);
    const Unit unit(largest);
    float scale = 0;
    if (unit.is_finite && largest != 0) {
      scale = std::max(std::sqrt(sum_of_squares(row, rows.inputs, unit.inverse)) / int16_norm,
                       largest * unit.inverse / 32767);
      const Floats factor = splat(1 / scale);
      if (rows.inputs % 2 != 0) integers[rows.inputs] = 0;
      for_each_vector(row, rows.inputs, [&](Floats values, Index i) OARLOCK_INLINE_LAMBDA {
        hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(values * splat(unit.inverse) * factor)), shorts,
                   integers + i);
      });
    } else {
      std::fill_n(integers, rows.run, 0);
    }
    words[0] = unit.value;
    words[1] = 0;
    words[2 + rows.run / 2] = scale;
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
