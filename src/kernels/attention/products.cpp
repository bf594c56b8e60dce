#include "kernels/attention/products.hpp"

#include "kernels/attention/prefetcher.hpp"
#include "kernels/attention/readers.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

constexpr int steps_per_turn = 4;

/// Writes a row's scaled scores.
struct Scores {
  static Range depth(Range /*keys*/, Index size) { return {0, size}; }
  static Range columns(Range keys, Index /*size*/) { return in_whole_lines(keys); }

  template <int Vectors, class Sum>
  static HWY_INLINE void finish(const Sum (&sums)[Vectors], const BlockProduct& product, Index row,
                                Index column, float* out) {
    const Floats scale = splat(product.row_scales[row]);
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (std::same_as<Sum, Ints>) {
        const Floats key_scales = load(product.right.scales + column + v * lanes<float>);
        store(hn::ConvertTo(Tag<float>(), sums[v]) * key_scales * scale, out + v * lanes<float>);
      } else {
        store(sums[v] * scale, out + v * lanes<float>);
      }
    }
  }
};

/// Folds a row's weighted values into those of the blocks before.
struct WeightedValues {
  static Range depth(Range keys, Index /*size*/) { return keys; }
  static Range columns(Range /*keys*/, Index size) { return {0, size}; }

  template <int Vectors, class Sum>
  static HWY_INLINE void finish(const Sum (&sums)[Vectors], const BlockProduct& product, Index row,
                                Index /*column*/, float* out) {
    const Floats old_factor = splat(product.old_factors[row]), new_factor = splat(product.new_factors[row]);
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Floats sum;
      if constexpr (std::same_as<Sum, Ints>) {
        sum = hn::ConvertTo(Tag<float>(), sums[v]) * splat(product.row_scales[row]);
      } else {
        sum = sums[v];
      }
      store(fma(sum, new_factor, load(out + v * lanes<float>) * old_factor), out + v * lanes<float>);
    }
  }
};

/// Computes Rows × Lines of a product, with every sum in a register.
template <class Encoding, class Result, int Rows, int Lines>
void attention_tile(const BlockProduct& product, Index row, Index column, Range range, Prefetcher& ahead) {
  using Word = typename Encoding::Word;
  constexpr int vectors = Lines * vectors_per_line;
  Cursors<Rows> left(advance(product.left, row * product.left_stride + range.begin * Index{sizeof(Word)}),
                     product.left_stride);
  typename Encoding::template Reader<Lines> right(product.right, range.begin, column / floats_per_line);
  Vec<Word> sums[Rows][vectors];
  OARLOCK_UNROLL
  for (int i = 0; i < Rows * vectors; ++i) sums[i / vectors][i % vectors] = hn::Zero(Tag<Word>());

  const auto multiply_step = [&](int step) OARLOCK_INLINE_LAMBDA {
    // One row uses each vector once, and has no registers to hold them all.
    Vec<Word> held[vectors];
    OARLOCK_UNROLL
    for (int v = 0; v < (Rows > 1 ? vectors : 0); ++v) held[v] = right.get(v);
    OARLOCK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<Word> factor = Encoding::left(left.template at<Word>(r) + step);
      OARLOCK_UNROLL
      for (int v = 0; v < vectors; ++v)
        sums[r][v] = Encoding::multiply_add(factor, Rows > 1 ? held[v] : right.get(v), sums[r][v]);
    }
    right.next();
  };
  Index steps = range.size();
  for (; steps >= steps_per_turn; steps -= steps_per_turn, left.move(steps_per_turn * sizeof(Word))) {
    if constexpr (Rows <= low_tile_rows) ahead.turn();
    for_each_constant<steps_per_turn>(multiply_step);
  }
  for (; steps > 0; --steps, left.move(sizeof(Word))) multiply_step(0);

  const BlockProduct copy = product;  // Which the stores below cannot change.
  float* out = copy.out + row * copy.out_stride + column;
  OARLOCK_UNROLL
  for (int r = 0; r < Rows; ++r, out += copy.out_stride) Result::finish(sums[r], copy, row + r, column, out);
}

template <class Encoding, class Result>
class AttentionTiles {
  using Tile = void (*)(const BlockProduct&, Index, Index, Range, Prefetcher&);
  static constexpr int tallest = Encoding::tile_rows;
  static constexpr int lines_for(int rows) {
    return std::max(tile_vectors(this_isa, rows) / vectors_per_line, 1);
  }
  static constexpr int widest = lines_for(1);

 public:
  /// A strip of columns stays in the L1 cache while all the rows meet it.
  static void multiply(const BlockProduct& product) {
    static constexpr auto tiles = all_tiles(std::make_integer_sequence<int, tallest * widest>());
    const bool prefetches = product.ahead.region.runs != 0;
    const Index tall = prefetches ? low_tile_rows : tallest;
    const Index wide = lines_for(static_cast<int>(std::min(product.rows, tall))) * floats_per_line;
    const Range all = Result::columns(keys_of(product, 0, product.rows), product.size);
    Prefetcher ahead(product.ahead, prefetches ? ceil_div(all.size(), wide) * turns_in_a_strip(product) : 0);
    for (Index strip = all.begin; strip < all.end; strip += wide) {
      for (Index row = 0, rows = 0; row < product.rows; row += rows) {
        // The last two tiles are split evenly: a tile of one or two rows would wait on its loads.
        const Index left = product.rows - row;
        rows = left >= 2 * tall ? tall : left > tall ? (left + 1) / 2 : left;
        const Range keys = keys_of(product, row, rows), own = Result::columns(keys, product.size);
        const Index column = std::max(strip, own.begin);
        const Index lines = (std::min(strip + wide, own.end) - column) / floats_per_line;
        if (lines > 0)
          tiles[(rows - 1) * widest + lines - 1](product, row, column, steps_for(product, keys), ahead);
      }
    }
  }

 private:
  static Range keys_of(const BlockProduct& product, Index row, Index rows) {
    return {product.seen[row].begin, product.seen[row + rows - 1].end};
  }
  static Range steps_for(const BlockProduct& product, Range keys) {
    return Encoding::steps_for(Result::depth(keys, product.size));
  }
  static Index turns_in_a_strip(const BlockProduct& product) {
    return ceil_div(product.rows, low_tile_rows) *
           (steps_for(product, keys_of(product, 0, product.rows)).size() / steps_per_turn);
  }

  template <int... Ids>
  static constexpr std::array<Tile, sizeof...(Ids)> all_tiles(std::integer_sequence<int, Ids...>) {
    return {attention_tile<Encoding, Result, Ids / widest + 1,
                           std::min(Ids % widest + 1, lines_for(Ids / widest + 1))>...};
  }
};

template <class Encoding>
void widen_operand(const Operand& operand, Index steps, Index columns, const Staging& staging,
                   const Ahead& to_fetch) {
  Prefetcher ahead(to_fetch, ceil_div(columns, floats_per_line) * ceil_div(steps, steps_per_turn));
  for (Index column = 0; column < columns; column += floats_per_line) {
    typename Encoding::template Reader<1> from(operand, 0, column / floats_per_line);
    auto* to = staging.at<float>(0, column);
#pragma GCC unroll 4
    for (Index step = 0; step < steps; ++step, from.next(), to += floats_per_line) {
      if (step % steps_per_turn == 0) ahead.turn();
      OARLOCK_UNROLL
      for (int v = 0; v < vectors_per_line; ++v) store(from.get(v), to + v * lanes<float>);
    }
  }
}

template <class Encoding, class Result>
constexpr OperandKernels in_floats{AttentionTiles<Encoding, Result>::multiply, widen_operand<Encoding>};

#if HWY_TARGET == HWY_SCALAR
using FusedShorts = Shorts;
#endif

template <class Result, class Bytes>
constexpr AttentionProducts::ByEncoding by_encoding{
    .plain = {{in_floats<FloatEncoding<float>, Result>,
               in_floats<FloatEncoding<Float16>, Result>,
               in_floats<FloatEncoding<BFloat16>, Result>,
               in_floats<Bytes, Result>,
               {AttentionTiles<ShortEncoding<Shorts>, Result>::multiply}}},
    .fused_int16 = {AttentionTiles<ShortEncoding<FusedShorts>, Result>::multiply}};

}  // namespace

constinit const AttentionProducts attention_products{.keys = by_encoding<Scores, ByteKeys>,
                                                     .values = by_encoding<WeightedValues, ByteValues>};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
