// Each pixel has a scale of its own, so a run's integer sums are scaled and put by before the next begins.

#include "kernels/convolution/patch_tile.hpp"
#include "kernels/quantized/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class Format, int Rows, int Vectors>
class ScaledRuns {
  static constexpr int width = lanes<float>;

 public:
  HWY_INLINE void begin_run(Ints (&sums)[Rows][Vectors], Patches<Rows>& a, const Run& run) {
    if (header_ >= 0) {
      with_totals(sums, a, [&](int r, int v, Floats total) OARLOCK_INLINE_LAMBDA {
        store(total, totals_[r][v]);
        sums[r][v] = splat(0);
      });
      // The totals stay in memory, as the sums need the registers.
      asm("" : "+m"(totals_));
      has_totals_ = true;
    }
    header_ = run.header;
    a.go_to(header_);
    for_each_constant<Format::bias != 0 ? Rows * Vectors : 0>([&](auto i) OARLOCK_INLINE_LAMBDA {
      sums[i / Vectors][i % Vectors] = broadcast(a.template at<std::int32_t>(i / Vectors) + 1);
    });
  }

  HWY_INLINE void finish(Ints (&sums)[Rows][Vectors], Patches<Rows>& a, const PatchBlock& block, Index column,
                         Floats (&tile)[Rows][Vectors]) {
    if (header_ < 0) {
      for_each_constant<Rows * Vectors>(
          [&](auto i) OARLOCK_INLINE_LAMBDA { tile[i / Vectors][i % Vectors] = splat(0.0F); });
      return;
    }
    const Groups& groups = *block.groups;
    const float* scales = lane_of<float>(groups.scales.entries, groups.per_panel * cache_line, column) +
                          groups.first * panel_width;
    const Index next_panel = groups.per_panel * panel_width;
    with_totals(sums, a, [&](int r, int v, Floats total) OARLOCK_INLINE_LAMBDA {
      tile[r][v] = total * load(scales + v * width / panel_width * next_panel + v * width % panel_width);
    });
  }

 private:
  /// Calls `use(r, v, total)` with the totals up to the run that has just ended.
  template <class Use>
  HWY_INLINE void with_totals(Ints (&sums)[Rows][Vectors], Patches<Rows>& a, const Use& use) const {
    a.go_to(header_);
    const auto add_to = [&](const auto& earlier) OARLOCK_INLINE_LAMBDA {
      for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
        const float* header = a.template at<float>(r);
        const Floats scale = splat(Format::format.bits == 16 ? header[0] * header[1] : header[0]);
        for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA {
          use(r, v, fma(hn::ConvertTo(Tag<float>(), Format::total(sums[r][v])), scale, earlier(r, v)));
        });
      });
    };
    if (has_totals_) return add_to([&](int r, int v) OARLOCK_INLINE_LAMBDA { return load(totals_[r][v]); });
    add_to([](int /*r*/, int /*v*/) OARLOCK_INLINE_LAMBDA { return splat(0.0F); });
  }

  alignas(cache_line) float totals_[Rows][Vectors][width];
  Index header_ = -1;
  bool has_totals_ = false;
};

template <Storage Kind, class Multiplier>
struct IntegerPatches : IntegerFormat<Kind, Multiplier> {
  template <int Rows, int Vectors>
  using PatchTotals = ScaledRuns<IntegerPatches, Rows, Vectors>;
};

template <class ForShorts, class ForBytes>
constexpr IntegerPatchSchemes integer_patches{
    .int16 = {.name = "int16 patches",
              .multiply = PatchTiling<IntegerPatches<Storage::int16, ForShorts>>::multiply},
    .one_scale = {.name = "int8 patches",
                  .multiply = PatchTiling<IntegerPatches<Storage::int8, ForBytes>>::multiply}};

}  // namespace

constinit const IntegerPatchSchemes plain_integer_patches = integer_patches<Shorts, Shorts>;
#if HWY_TARGET == HWY_SCALAR
constinit const IntegerPatchSchemes fused_integer_patches = integer_patches<Shorts, Shorts>;
#else
constinit const IntegerPatchSchemes fused_integer_patches = integer_patches<FusedShorts, FusedBytes>;
#endif

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
