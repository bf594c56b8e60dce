#include "kernels/product/narrow_dots.hpp"

#include <limits>

#include "kernels/product/repeat.hpp"
#include "kernels/product/tiling.hpp"
#include "kernels/quantized/staging.hpp"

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

  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) { return Shorts::multiply_add(a, b, sum); }

  static void arrange(const std::uint8_t* row, Index count, bool is_signed, void* out) {
    for (Index i = 0; i < count; i += 4 * Index{width}) {
      const Ints bytes = load_words(row + i);
      hn::StoreInterleaved2(is_signed ? signed_pair<0>(bytes) : unsigned_pair<0>(bytes),
                            is_signed ? signed_pair<1>(bytes) : unsigned_pair<1>(bytes), Tag<std::int32_t>(),
                            static_cast<std::int32_t*>(out) + i / 2);
    }
  }
};

#if HWY_TARGET != HWY_SCALAR
struct QuadFormat : DotFormat<std::int32_t> {
  static constexpr bool reads_signed = ByteDots::takes_signed_weights;

  /// Here the weights are the signed operand.
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) { return ByteDots::multiply_add(b, a, sum); }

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

/// `Shorts::multiply_add` for an a that differs from lane to lane, where NEON's takes a broadcast.
HWY_INLINE Ints add_pairs_of_products(Ints a, Ints b, Ints sum) {
#if HWY_TARGET == HWY_NEON
  const int16x8_t x = vreinterpretq_s16_s32(a.raw), y = vreinterpretq_s16_s32(b.raw);
  return sum + Ints(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#else
  return Shorts::multiply_add(a, b, sum);
#endif
}

/// Rows of bytes by one contiguous column.
template <class Left, class Right>
void multiply_by_column(const Block& block) {
  constexpr int tall = 4;
  constexpr Index stretch = Index{4} * width;
  const auto pair = []<int First, class Byte>(const Byte* bytes, std::integral_constant<int, First>,
                                              const auto& taken) OARLOCK_INLINE_LAMBDA {
    const Ints words = taken.load(reinterpret_cast<const std::int32_t*>(bytes));
    return std::is_signed_v<Byte> ? signed_pair<First>(words) : unsigned_pair<First>(words);
  };
  const auto* column = static_cast<const Right*>(block.b);
  const Index whole = block.depth / stretch * stretch;
  const Index last_words = (block.depth - whole) / 4;
  const FirstLanes<Tag<std::int32_t>> last(last_words);
  for (Index first = 0; first < block.rows; first += tall) {
    const Left* rows[tall];
    Ints sums[tall];
    for_each_constant<tall>([&](auto r) OARLOCK_INLINE_LAMBDA {
      rows[r] = static_cast<const Left*>(
          advance(block.a, std::min(first + r, block.rows - 1) * block.a_row_stride));
      sums[r] = splat(0);
    });
    const auto add_stretch = [&](Index step, const auto& taken) OARLOCK_INLINE_LAMBDA {
      for_each_constant<2 * tall>([&](auto i) OARLOCK_INLINE_LAMBDA {
        const std::integral_constant<int, i % 2> half;
        if (half == 0) prefetch_to_l1(rows[i / 2] + step + tall * block.a_row_stride);
        sums[i / 2] = add_pairs_of_products(pair(rows[i / 2] + step, half, taken),
                                            pair(column + step, half, taken), sums[i / 2]);
      });
    };
    for (Index step = 0; step < whole; step += stretch) add_stretch(step, AllLanes<std::int32_t>());
    if (last_words != 0) add_stretch(whole, last);
    for (Index r = 0; r < std::min<Index>(tall, block.rows - first); ++r) {
      auto& c = *static_cast<std::uint32_t*>(advance(block.c, (first + r) * block.c_row_stride));
      auto sum = static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(Tag<std::int32_t>(), sums[r])));
      for (Index step = whole + 4 * last_words; step < block.depth; ++step)
        sum += static_cast<std::uint32_t>(rows[r][step] * column[step]);
      c = block.epilogue.beta == 0 ? sum : c + sum;
    }
  }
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
  const float largest = largest_magnitude(row, count);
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
    .signed_by_column = repeat<multiply_by_column<std::int8_t, std::int8_t>>,
    .unsigned_by_column = repeat<multiply_by_column<std::uint8_t, std::int8_t>>,
    .by_unsigned_column = repeat<multiply_by_column<std::int8_t, std::uint8_t>>,
    .quantize = quantize,
    .interleave = interleave,
    .finish_i32 = finish<std::int32_t>,
    .finish_f32 = finish<float>,
    .multiply_bf16 = multiply_bf16,
    .narrow_to_bf16 = narrow_to_bf16};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
