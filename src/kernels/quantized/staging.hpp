#pragma once

#include <bit>
#include <limits>

#include "kernels/quantized/rounding.hpp"
#include "kernels/quantized/tiles.hpp"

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

/// Stages rows of `Input`: bytes, or f32 that gets one scale.
template <class Format, class Input>
struct WholeRowStager {
  static constexpr Index word_lanes = lanes<float>;
  static constexpr bool only_pads = Format::header_words == 0 && !Format::widens;

  static Index bytes(Index inputs) {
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
            of_zeros = Format::multiply_add(load(words + word), splat(in_each_byte(Format::bias)), of_zeros);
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
