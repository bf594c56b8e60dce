#pragma once

#include <bit>
#include <limits>

#include "kernels/quantized/tiles.hpp"
#include "kernels/shuffles.hpp"

// Staging the operands of the integer tiles.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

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
      : run_(run), words_(activation_group / run * Format::words_per_run(run)) {}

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
        const Ints whole = hn::NearestInt(values[Format::format.step_of(step, byte)] * factor);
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

/// Stages rows of `Input`: bytes, or f32 that gets one scale.
template <class Format, class Input>
struct WholeRowStager {
  static constexpr Index word_lanes = lanes<float>;
  static constexpr bool only_pads = Format::header_words == 0 && !Format::widens;

  static Index bytes(Index inputs, int /*run*/) {
    return 4 * Format::header_words + round_up(inputs, cache_line) * (Format::widens ? 2 : 1);
  }

  static void stage(const RowsToStage& rows) {
    constexpr Index stretch = 1024;
    for (Index r = 0; r < rows.rows; ++r) {
      const auto* row = static_cast<const Input*>(advance(rows.from, r * rows.from_stride));
      auto* header = static_cast<std::int32_t*>(advance(rows.to, r * rows.to_stride));
      float factor = 0;
      if constexpr (std::floating_point<Input>) {
        constexpr float most = std::numeric_limits<float>::max();
        const float largest = largest_magnitude(row, rows.inputs);
        if (largest > 0 && largest <= most) factor = std::min(127 / largest, most);
        header[0] = std::bit_cast<std::int32_t>(factor != 0    ? 1 / factor
                                                : largest == 0 ? 0
                                                               : std::numeric_limits<float>::quiet_NaN());
      }
      Ints of_zeros = splat(0);
      std::int32_t* out = header + Format::header_words;
      for (Index first = 0; first < rows.inputs; first += stretch) {
        const Index count = std::min(stretch, rows.inputs - first);
        alignas(cache_line) std::int32_t words[stretch / 4];
        std::fill_n(words + (count - 1) / cache_line * panel_width, panel_width, 0);
        take_bytes(row + first, count, factor, reinterpret_cast<std::int8_t*>(words));
        for (Index word = 0; 4 * word < count; word += word_lanes) {
          out = put(load(words + word), out);
          if constexpr (Format::bias != 0)
            of_zeros =
                Format::multiply_add(load(words + word), splat(Format::in_each_byte(Format::bias)), of_zeros);
        }
      }
      if (Format::bias != 0)
        header[1] = hn::GetLane(hn::SumOfLanes(Tag<std::int32_t>(), Format::negated(of_zeros)));
    }
  }

 private:
  static HWY_INLINE void take_bytes(const Input* from, Index count, float factor, std::int8_t* to) {
    if constexpr (std::floating_point<Input>) {
      const hn::Rebind<std::int8_t, Tag<float>> bytes;
      for_each_vector(from, count, [&](Floats values, Index i) OARLOCK_INLINE_LAMBDA {
        hn::StoreU(hn::DemoteTo(bytes, factor == 0 ? splat(0) : hn::NearestInt(values * splat(factor))),
                   bytes, to + i);
      });
    } else {
      std::memcpy(to, from, static_cast<std::size_t>(count));
    }
  }

  static HWY_INLINE std::int32_t* put(Ints bytes, std::int32_t* out) {
    if constexpr (!Format::widens) {
      store(bytes, out);
    } else if constexpr (std::is_signed_v<Input>) {
      hn::StoreInterleaved2(signed_pair<0>(bytes), signed_pair<1>(bytes), Tag<std::int32_t>(), out);
    } else {
      hn::StoreInterleaved2(unsigned_pair<0>(bytes), unsigned_pair<1>(bytes), Tag<std::int32_t>(), out);
    }
    return out + word_lanes * (Format::widens ? 2 : 1);
  }
};

/// Unpacks a block of a matrix of bytes into int8 panels. Steps past its depth become zeros.
inline void copy_bytes_to_panels(Block& block, std::byte* room) {
  constexpr Format format = format_of(Storage::int8);
  constexpr Index steps = format.steps_per_line;
  const Index stride = ceil_div(block.depth, steps) * cache_line, lines = block.depth / steps;
  const Index row_stride = block.b_line_stride, column_stride = block.b_column_stride;
  for (Index first = 0; first < block.columns; first += panel_width) {
    const Index columns = std::min(panel_width, block.columns - first);
    const auto* from = static_cast<const std::uint8_t*>(block.b) + first * column_stride;
    std::byte* panel = room + first / panel_width * stride;
    Index done = lines * steps;
    if (column_stride == 1 && columns == panel_width) {
      for (Index i = 0; i < lines * panel_width; i += lanes<float>) {
        const std::uint8_t* row = from + i / panel_width * steps * row_stride + i % panel_width;
        Ints words = splat(0);
        for_each_constant<steps>([&](auto step) OARLOCK_INLINE_LAMBDA {
          const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, Tag<float>>(), row + step * row_stride);
          words = hn::Or(words, hn::ShiftLeft<8 * step>(hn::PromoteTo(Tag<std::int32_t>(), bytes)));
        });
        store(words, reinterpret_cast<std::int32_t*>(panel) + i);
      }
    } else if (row_stride == 1) {
      // A word moves as an f32 would.
      f32_products.copy_to_panels({.rows = lines,
                                   .columns = columns,
                                   .from = from,
                                   .from_dtype = DType::f32,
                                   .from_row_stride = steps,
                                   .from_column_stride = column_stride,
                                   .to = panel,
                                   .to_line_stride = cache_line,
                                   .to_panel_stride = 0});
    } else {
      done = 0;
    }
    for (Index step = done; step < round_up(block.depth, steps); ++step) {
      for (Index column = 0; column < columns; ++column) {
        panel[step / steps * cache_line + format.byte_of(step % steps, column)] =
            std::byte(step < block.depth ? from[step * row_stride + column * column_stride] : 0);
      }
    }
  }
  block.point_at(room, stride);
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
