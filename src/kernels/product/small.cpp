#include "kernels/product/plain.hpp"

// Tiles for operands that are in the cache. They prefetch nothing, come in every size that fits the
// registers, and share a product evenly, so that none has too few sums to hide an FMA's latency.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T>
class SmallTiling {
  static constexpr int width = lanes<T>;
  static constexpr int most_rows = vector_registers == 32 ? 12 : tallest_tile_rows(this_isa);
  /// Up to this many rows make one tile, however thin that makes it.
  static constexpr int few_rows = tallest_tile_rows(this_isa);
  static constexpr int most_vectors = width == 1 ? 4 : 8;
  /// A tile begins at a panel, or lies inside one.
  static constexpr unsigned unit = std::min(panel_columns<T>, most_vectors* width);

  /// The sums, a vector of b for each column of them, and a broadcast. One row holds no b.
  static constexpr int rows_for(int vectors) {
    return std::clamp((vector_registers - 1) / vectors - 1, 1, most_rows);
  }

 public:
  static HWY_INLINE void multiply(const Block& block, const Repeats& repeats) {
    static constexpr auto sweeps =
        all_sweeps(std::make_integer_sequence<int, most_rows * most_vectors * 2>());
    static constexpr auto heights = table<most_vectors>([](int index) { return rows_for(index + 1); });
    static constexpr auto widths = table<few_rows + 1>([](int index) {
      int vectors = most_vectors;
      while (rows_for(vectors) < (index < few_rows ? index + 1 : usual_tile_rows(this_isa))) --vectors;
      return std::max<int>(vectors * width / unit, 1);
    });
    const auto rows = static_cast<unsigned>(block.rows), columns = static_cast<unsigned>(block.columns);
    const unsigned units = (columns + unit - 1) / unit,
                   widest = widths[std::min<unsigned>(rows - 1, few_rows)];
    const unsigned strips = units <= widest ? 1 : (units + widest - 1) / widest;
    const unsigned least = strips == 1 ? units : units / strips, wider = units - least * strips;

    // Members go together only if one sweep does each, so that memory is still read in order.
    const unsigned first_height = heights[(std::min(columns, least * unit) - 1) / width];
    const bool is_one_sweep =
        repeats.count > 1 && strips == 1 && rows % ((rows + first_height - 1) / first_height) == 0;
    const Index members = is_one_sweep ? repeats.count : 1;
    for (Index done = 0; done < repeats.count; done += members) {
      const auto from = [&](unsigned row, unsigned column) OARLOCK_INLINE_LAMBDA {
        return Repeats{
            .a = advance(repeats.a, done * repeats.a_stride + row * block.a_row_stride),
            .b = advance(repeats.b, done * repeats.b_stride +
                                        column / panel_columns<T> * block.b_panel_stride +
                                        column % panel_columns<T> * sizeof(T)),
            .c = advance(repeats.c, done * repeats.c_stride + row * block.c_row_stride + column * sizeof(T)),
            .count = members,
            .a_stride = repeats.a_stride,
            .b_stride = repeats.b_stride,
            .c_stride = repeats.c_stride};
      };
      for (unsigned turn = 0; turn < strips; ++turn) {
        const unsigned strip = block.reversed ? strips - 1 - turn : turn;
        const unsigned column = (strip * least + std::min(strip, wider)) * unit;
        const unsigned count = std::min((least + (strip < wider)) * unit, columns - column);
        const unsigned vectors = (count + width - 1) / width, tallest = heights[vectors - 1];
        const Sweep* by_rows = &sweeps[((vectors - 1) * 2 + (count % width != 0)) * most_rows];
        const unsigned tiles = rows <= tallest ? 1 : (rows + tallest - 1) / tallest;
        const unsigned height = tiles == 1 ? rows : (rows + tiles - 1) / tiles,
                       last = rows - (tiles - 1) * height;
        by_rows[height - 1](block, {.members = from(0, column),
                                    .tiles = last == height ? tiles : tiles - 1,
                                    .column = column,
                                    .columns = count});
        if (last != height)
          by_rows[last - 1](
              block, {.members = from(rows - last, column), .tiles = 1, .column = column, .columns = count});
      }
      for (Index member = done; block.epilogue.activation != Activation::none && member < done + members;
           ++member) {
        activate_rows(block.epilogue.activation,
                      static_cast<T*>(advance(repeats.c, member * repeats.c_stride)), block.c_row_stride,
                      rows, columns);
      }
    }
  }

 private:
  /// Tiles one below another, in a few members.
  struct Strip {
    Repeats members;
    Index tiles;
    Index column;
    Index columns;
  };
  using Sweep = void (*)(const Block&, const Strip&);

  template <int Rows, int Vectors, bool Ragged>
  static void sweep(const Block& block, const Strip& strip) {
    constexpr int panel = panel_columns<T>;
    const LastLanes<T, Ragged> last(static_cast<std::uint8_t>(strip.columns - (Vectors - 1) * width));
    const Index a_row = block.a_row_stride, a_step = block.a_step_stride, b_line = block.b_line_stride;
    for (Index member = 0; member < strip.members.count; ++member) {
      const void* first_row = advance(strip.members.a, member * strip.members.a_stride);
      const void* first_line = advance(strip.members.b, member * strip.members.b_stride);
      auto* c = static_cast<T*>(advance(strip.members.c, member * strip.members.c_stride));
      for (Index tile = strip.tiles; tile > 0; --tile) {
        Cursors<Rows> a(std::exchange(first_row, advance(first_row, Rows * a_row)), a_row);
        Cursors<(Vectors * width + panel - 1) / panel> b(first_line, block.b_panel_stride);
        Vec<T> sums[Rows][Vectors];
        OARLOCK_UNROLL
        for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(Tag<T>());
        for (Index steps = block.depth; steps != 0; --steps) {
          const auto read = [&](int v) OARLOCK_INLINE_LAMBDA {
            const T* lane = b.template at<T>(v * width / panel) + v * width % panel;
            return v == Vectors - 1 ? last.load(lane) : load(lane);
          };
          Vec<T> right[Vectors];
          OARLOCK_UNROLL
          for (int v = 0; v < (Rows > 1 ? Vectors : 0); ++v) right[v] = read(v);
          OARLOCK_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const Vec<T> left = splat(*a.template at<T>(r));
            OARLOCK_UNROLL
            for (int v = 0; v < Vectors; ++v)
              sums[r][v] = PlainFormat<T>::multiply_add(left, Rows > 1 ? right[v] : read(v), sums[r][v]);
          }
          a.move(a_step);
          b.move(b_line);
        }
        store_tile(sums, block, c, strip.column, last);
        c = static_cast<T*>(advance(c, Rows * block.c_row_stride));
      }
    }
  }

  template <int Rows, int Vectors, bool Ragged>
  static constexpr Sweep sweep_for() {
    // On AVX-512 a mask costs at most one FMA's turn, so only the tall tiles are built without one too.
    constexpr bool masks =
        (Ragged && width > 1) || (this_isa == Isa::avx512 && 3 * Rows < 2 * rows_for(Vectors));
    if constexpr (Rows <= rows_for(Vectors)) return sweep<Rows, Vectors, masks>;
    return nullptr;
  }

  template <int... Ids>
  static constexpr std::array<Sweep, sizeof...(Ids)> all_sweeps(std::integer_sequence<int, Ids...>) {
    return {sweep_for<Ids % most_rows + 1, Ids / most_rows / 2 + 1, Ids / most_rows % 2 == 1>()...};
  }

  template <int Size>
  static constexpr std::array<unsigned, Size> table(auto entry) {
    std::array<unsigned, Size> entries{};
    for (int index = 0; index < Size; ++index) entries[index] = entry(index);
    return entries;
  }
};

}  // namespace

template <class T>
void multiply_by_small_tiles(const Block& block, const Repeats& repeats) {
  SmallTiling<T>::multiply(block, repeats);
}

template void multiply_by_small_tiles<float>(const Block&, const Repeats&);
template void multiply_by_small_tiles<double>(const Block&, const Repeats&);

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
