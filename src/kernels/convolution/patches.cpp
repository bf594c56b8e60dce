#include "kernels/convolution/patch_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

struct FloatPatches : PlainFormat<float> {
  /// The sums run on through all the runs.
  template <int Rows, int Vectors>
  struct PatchTotals {
    using Tile = Vec<float>[Rows][Vectors];

    HWY_INLINE void begin_run(auto&... /*sums, patches and run*/) const {}
    HWY_INLINE void finish(Tile& sums, Patches<Rows>& /*a*/, const PatchBlock& /*block*/, Index /*column*/,
                           Tile& tile) const {
      OARLOCK_UNROLL
      for (int i = 0; i < Rows * Vectors; ++i)
        tile[i / Vectors][i % Vectors] = sums[i / Vectors][i % Vectors];
    }
  };
};

}  // namespace

void activate_pixels(const PatchBlock& block, Range rows, Range columns) {
  constexpr int width = lanes<float>;
  auto* c = static_cast<float*>(block.c);
  const Index* pixels = block.pixels;
  with_activation<float>(
      block.epilogue.activation, [&](auto function) __attribute__((flatten)) {
        for (Index column = columns.begin; column < columns.end; column += width) {
          const FirstLanes<Tag<float>> some(std::min<Index>(columns.end - column, width));
          const auto at = [&](Index row) { return static_cast<float*>(advance(c + column, pixels[row])); };
          // Three at a time, as each is one long chain.
          Index row = rows.begin;
          for (; row + 3 <= rows.end; row += 3) {
            const Vec<float> given[] = {some.load(at(row)), some.load(at(row + 1)), some.load(at(row + 2))};
            const Vec<float> results[] = {function(given[0]), function(given[1]), function(given[2])};
            for (int r = 0; r < 3; ++r) some.store(results[r], at(row + r));
          }
          for (; row < rows.end; ++row) some.store(function(some.load(at(row))), at(row));
        }
      });
}

constinit const PatchScheme patch_tiles{.name = "patches", .multiply = PatchTiling<FloatPatches>::multiply};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
