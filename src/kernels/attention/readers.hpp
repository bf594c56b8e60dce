#pragma once

#include "kernels/attention/blocks.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/quantized/multipliers.hpp"

// How a tile reads each encoding of an `Operand`. A reader covers some lines of columns: `get` gives a vector
// of the current step, and `next` moves down.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

inline constexpr int vectors_per_line = floats_per_line / lanes<float>;

HWY_INLINE Floats load_bytes(const std::int8_t* bytes) {
  const Tag<std::int32_t> words;
  return hn::ConvertTo(Tag<float>(),
                       hn::PromoteTo(words, hn::LoadU(hn::Rebind<std::int8_t, Tag<float>>(), bytes)));
}

template <class Element, int Lines>
class Elements {
 public:
  HWY_INLINE Elements(const Operand& operand, Index step, Index line)
      : lines_(advance(operand.data, step * operand.step_stride + line * operand.line_stride),
               operand.line_stride),
        step_stride_(operand.step_stride) {}

  HWY_INLINE auto get(int vector) {
    const Element* first =
        lines_.template at<Element>(vector / vectors_per_line) + vector % vectors_per_line * lanes<float>;
    if constexpr (sizeof(Element) == 1) {
      return load_bytes(first);
    } else if constexpr (sizeof(Element) == 2) {
      return load_as<float>(first);
    } else {
      return load(first);
    }
  }
  HWY_INLINE void next() { lines_.move(step_stride_); }

 private:
  Cursors<Lines> lines_;
  Index step_stride_;
};

/// What the encodings that are multiplied in f32 share.
struct InFloats {
  using Word = float;
  static constexpr Range steps_for(Range rows) { return rows; }
  static HWY_INLINE Floats left(const float* step) { return splat(*step); }
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    return PlainFormat<float>::multiply_add(a, b, sum);
  }
};

/// For a few rows, which wait for memory. Only these tiles prefetch, and only these decode narrow encodings.
inline constexpr int low_tile_rows = std::min(usual_tile_rows(this_isa), 4);

template <class Element>
struct FloatEncoding : InFloats {
  static constexpr int tile_rows = std::same_as<Element, float> ? usual_tile_rows(this_isa) : low_tile_rows;

  template <int Lines>
  using Reader = Elements<Element, Lines>;
};

struct ByteKeys : InFloats {
  static constexpr int tile_rows = low_tile_rows;

  template <int Lines>
  class Reader {
   public:
    HWY_INLINE Reader(const Operand& operand, Index step, Index line)
        : bytes_(operand, step, line),
          line_floats_(operand.groups * floats_per_line),
          scales_(operand.scales + line * line_floats_),
          step_(static_cast<std::size_t>(step)) {}

    HWY_INLINE Floats get(int vector) {
      const float* scales =
          scales_ + step_ / int8_group * floats_per_line + vector / vectors_per_line * line_floats_;
      return bytes_.get(vector) * load(scales + vector % vectors_per_line * lanes<float>);
    }
    HWY_INLINE void next() { bytes_.next(), ++step_; }

   private:
    Elements<std::int8_t, Lines> bytes_;
    Index line_floats_;
    const float* scales_;
    std::size_t step_;
  };
};

struct ByteValues : InFloats {
  static constexpr int tile_rows = low_tile_rows;

  /// Several lines begin with a group.
  template <int Lines>
  class Reader {
    static constexpr int lines_per_group = int8_group / floats_per_line;

   public:
    HWY_INLINE Reader(const Operand& operand, Index step, Index line)
        : bytes_(operand, step, line),
          groups_(operand.groups),
          scales_(operand.scales + step * groups_ + line / lines_per_group) {}

    HWY_INLINE Floats get(int vector) {
      return bytes_.get(vector) * splat(scales_[vector / vectors_per_line / lines_per_group]);
    }
    HWY_INLINE void next() { bytes_.next(), scales_ += groups_; }

   private:
    Elements<std::int8_t, Lines> bytes_;
    Index groups_;
    const float* scales_;
  };
};

template <class Multiplier>
struct ShortEncoding : Multiplier {
  using Word = std::int32_t;
  static constexpr Range steps_for(Range rows) { return {rows.begin >> 1, (rows.end + 1) >> 1}; }
  static constexpr int tile_rows = usual_tile_rows(this_isa);

  template <int Lines>
  using Reader = Elements<Word, Lines>;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
