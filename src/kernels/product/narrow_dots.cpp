#include "kernels/product/narrow_dots.hpp"

#include <bit>
#include <limits>

#include "kernels/product/codecs.hpp"
#include "kernels/product/tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

constexpr int width = lanes<float>;
constexpr int panel = narrow_panel_columns;

/// The panels are padded, so one ragged tile serves every edge.
template <class T>
struct DotFormat : PlainFormat<T> {
  static constexpr bool has_every_width = false;
  static constexpr int max_rows = PlainFormat<T>::usual_rows;
  static constexpr int vectors_for(int rows) { return std::min(PlainFormat<T>::vectors_for(rows), 4); }
};

HWY_INLINE Ints load_words(const std::uint8_t* bytes) {
  return load(reinterpret_cast<const std::int32_t*>(bytes));
}

/// Bytes `First` and `First + 2` of each lane, as two 16-bit numbers.
template <int First>
HWY_INLINE Ints unsigned_pair(Ints bytes) {
  return hn::And(logical_shift_right<8 * First>(bytes), splat(0x00FF00FF));
}

template <int First>
HWY_INLINE Ints signed_pair(Ints bytes) {
#if HWY_TARGET == HWY_SCALAR
  const Ints biased = hn::Xor(unsigned_pair<First>(bytes), splat(0x00800080)) + splat(0x7F807F80);
  return hn::Xor(biased, splat(static_cast<std::int32_t>(0x80008000)));
#else
  const auto halves = hn::BitCast(Tag<std::int16_t>(), bytes);
  return hn::BitCast(Tag<std::int32_t>(), hn::ShiftRight<8>(First == 0 ? hn::ShiftLeft<8>(halves) : halves));
#endif
}

struct PairFormat : DotFormat<std::int32_t> {
  static constexpr int steps_per_line = 2;

  template <int Vectors>
  struct Reader : PlainFormat<std::int32_t>::Reader<Vectors> {
    HWY_INLINE Reader(const Block& block, Index column)
        : PlainFormat<std::int32_t>::Reader<Vectors>(block, column) {}
    template <int Step, class Last>
    HWY_INLINE Ints get(const std::int32_t* lane, int /*vector*/, const Last& /*last*/) const {
      return signed_pair<Step>(load(lane));
    }
  };

  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
#if HWY_TARGET == HWY_AVX3
    // In one statement, or compilers reorder the additions and spill the sums.
    Ints products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
#elif HWY_TARGET == HWY_AVX2
    Ints products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+x"(sum.raw), "=&x"(products.raw)
        : "x"(a.raw), "x"(b.raw));
    return sum;
#elif HWY_TARGET == HWY_NEON
    const int16x8_t left = vreinterpretq_s16_s32(a.raw);
    const int16x8_t right = vreinterpretq_s16_s32(b.raw);
    return sum +
           Ints(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right)));
#else
    const std::int32_t low = static_cast<std::int16_t>(a.raw) * static_cast<std::int16_t>(b.raw);
    return sum + splat(low + (a.raw >> 16) * (b.raw >> 16));
#endif
  }

  static void arrange(const std::uint8_t* row, Index count, bool is_signed, void* out) {
    for (Index i = 0; i < count; i += 4 * Index{width}) {
      const Ints bytes = load_words(row + i);
      hn::StoreInterleaved2(is_signed ? signed_pair<0>(bytes) : unsigned_pair<0>(bytes),
                            is_signed ? signed_pair<1>(bytes) : unsigned_pair<1>(bytes), Tag<std::int32_t>(),
                            static_cast<std::int32_t*>(out) + i / 2);
    }
  }
};

// Highway has neither dot product, and the compiler is not told that the CPU has them: hence assembly.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
struct QuadFormat : DotFormat<std::int32_t> {
  static constexpr bool reads_signed = HWY_TARGET == HWY_NEON;

  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
#endif
    return sum;
  }

  static void arrange(const std::uint8_t* row, Index count, bool is_signed, void* out) {
    const Ints shift = splat(is_signed == reads_signed ? 0 : static_cast<std::int32_t>(0x80808080));
    for (Index i = 0; i < count; i += 4 * Index{width})
      store(hn::Xor(load_words(row + i), shift), static_cast<std::int32_t*>(out) + i / 4);
  }
};
constexpr IntegerMethod by_quads{Tiling<QuadFormat>::multiply, 1, QuadFormat::reads_signed,
                                 !QuadFormat::reads_signed, QuadFormat::arrange};
#else
constexpr IntegerMethod by_quads{};
#endif

/// Calls `use(values, index)` on each vector of a row. The last is padded with zeros.
template <class Use>
HWY_INLINE void for_each_vector(const float* row, Index count, const Use& use) {
  Index i = 0;
  for (; i + width <= count; i += width) use(load(row + i), i);
  if (i < count) use(FirstLanes<Tag<float>>(count - i).load(row + i), i);
}

#if HWY_TARGET == HWY_AVX3
struct BFloat16DotFormat : DotFormat<float> {
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
constexpr BlockKernel multiply_bf16 = Tiling<BFloat16DotFormat>::multiply;

void narrow_to_bf16(const float* row, Index count, void* out) {
  const hn::Rebind<std::uint16_t, Tag<float>> halves;
  for_each_vector(row, count, [&](Floats values, Index i) OARLOCK_INLINE_LAMBDA {
    hn::Vec<decltype(halves)> narrowed;
    asm("vcvtneps2bf16 %1, %0" : "=v"(narrowed.raw) : "v"(values.raw));
    hn::StoreU(narrowed, halves, static_cast<std::uint16_t*>(out) + i);
  });
}
#else
constexpr BlockKernel multiply_bf16 = nullptr;
constexpr decltype(NarrowDotKernels::narrow_to_bf16) narrow_to_bf16 = nullptr;
#endif

float quantize(const float* row, Index count, std::uint8_t* out) {
  // As integers, magnitudes keep their order and NaN is the largest.
  Ints magnitudes = splat(0);
  for_each_vector(row, count, [&](Floats values, Index) OARLOCK_INLINE_LAMBDA {
    magnitudes = hn::Max(magnitudes, bits_of(hn::Abs(values)));
  });
  const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Tag<std::int32_t>(), magnitudes)));
  constexpr float most = std::numeric_limits<float>::max();
  if (largest == 0 || !(largest <= most)) {
    std::memset(out, 0, static_cast<std::size_t>(count));
    return largest == 0 ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  const float factor = std::min(127 / largest, most);
  const hn::Rebind<std::int8_t, Tag<float>> bytes;
  for_each_vector(row, count, [&](Floats values, Index i) OARLOCK_INLINE_LAMBDA {
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(values * splat(factor))), bytes,
               reinterpret_cast<std::int8_t*>(out + i));
  });
  return 1 / factor;
}

void interleave(const std::uint8_t* rows, Index row_stride, Index lines, void* out) {
  const hn::Rebind<std::uint8_t, Tag<float>> bytes;
  for (auto* line = static_cast<std::int32_t*>(out); lines > 0;
       --lines, rows += 4 * row_stride, line += panel) {
    for (int column = 0; column < panel; column += width) {
      Ints words = splat(0);
      for_each_constant<4>([&](auto step) OARLOCK_INLINE_LAMBDA {
        const Ints values =
            hn::PromoteTo(Tag<std::int32_t>(), hn::LoadU(bytes, rows + step * row_stride + column));
        words = hn::Or(words, hn::ShiftLeft<8 * step>(values));
      });
      store(words, line + column);
    }
  }
}

template <class T, int Vectors, class Last>
HWY_INLINE void finish_tile(const IntegerSums& sums, const Block& block, Index row, Index column,
                            const Last& last) {
  Vec<T> tile[1][Vectors];
  OARLOCK_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Index at = column + Index{v} * width;
    const Ints exact = load(sums.rows + row * sums.row_stride + at) - load(sums.of_zero + at);
    if constexpr (std::integral<T>) {
      tile[0][v] = exact;
    } else {
      tile[0][v] =
          hn::ConvertTo(Tag<T>(), exact) * load(sums.column_scales + at) * splat(sums.row_scales[row]);
    }
  }
  store_tile(tile, block, static_cast<T*>(advance(block.c, row * block.c_row_stride)) + column, column, last);
}

template <class T>
void finish(const IntegerSums& sums, const Block& block) {
  for (Index row = 0; row < block.rows; ++row) {
    Index column = 0;
    for (; column + 4 * Index{width} <= block.columns; column += 4 * Index{width})
      finish_tile<T, 4>(sums, block, row, column, AllLanes<T>());
    for (; column < block.columns; column += width)
      finish_tile<T, 1>(sums, block, row, column,
                        FirstLanes<Tag<T>>(std::min<Index>(block.columns - column, width)));
  }
  if constexpr (std::floating_point<T>) {
    if (block.epilogue.activation != Activation::none)
      activate_rows(block.epilogue.activation, static_cast<T*>(block.c), block.c_row_stride, block.rows,
                    block.columns);
  }
}

}  // namespace

constinit const NarrowDotKernels narrow_dot_kernels{
    .by_pairs = {Tiling<PairFormat>::multiply, 2, true, true, PairFormat::arrange},
    .by_quads = by_quads,
    .quantize = quantize,
    .interleave = interleave,
    .finish_i32 = finish<std::int32_t>,
    .finish_f32 = finish<float>,
    .multiply_bf16 = multiply_bf16,
    .narrow_to_bf16 = narrow_to_bf16};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
