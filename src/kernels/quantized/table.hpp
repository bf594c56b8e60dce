#pragma once

#include "kernels/product/plain.hpp"
#include "kernels/product/repeat.hpp"
#include "kernels/quantized/groups/strips.hpp"
#include "kernels/quantized/int16_rows.hpp"
#include "kernels/quantized/staging.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class For, bool HasFactors>
constexpr auto for_groups() {
  return for_narrow_storages<GroupSchemes>([](auto storage) -> GroupSchemes {
    constexpr Format format = format_of(storage);
    if constexpr (format.has_groups()) {
      // Without dot products, each half of a lane adds up half of a run.
      using Multiplier = std::conditional_t<format.sums_in_16_bits(format.longest_run / 2),
                                            typename For::SmallWeights, typename For::ByteWeights>;
      return group_schemes<storage, Multiplier, HasFactors>();
    }
    return {};
  });
}

template <class Multiplier>
constexpr Scheme for_int16() {
  using Tiles = Tiling<Int16Format<Multiplier>>;
  Scheme scheme = Tiles::scheme("int16", Tiles::multiply, {.stage = stage_int16, .bytes = int16_row_bytes});
  scheme.element_bytes = 2;
  return scheme;
}

template <class Format>
HWY_NOINLINE void multiply_rows(const Block& block) {
  Tiling<Format>::multiply(block);
}

template <class Multiplier, class Input>
constexpr Scheme on_whole_rows() {
  using Format =
      WholeRowFormat<Multiplier, std::conditional_t<std::floating_point<Input>, float, std::int32_t>>;
  using Rows = WholeRowStager<Format, Input>;
  Scheme scheme =
      Tiling<Format>::scheme("integer rows", multiply_rows<Format>,
                             {.stage = Rows::stage, .bytes = Rows::bytes, .only_pads = Rows::only_pads});
  scheme.element_bytes = Format::widens ? 2 : 1;
  if constexpr (Rows::only_pads) scheme.repeat = repeat<multiply_rows<Format>>;
  return scheme;
}

/// `For` names a multiplier for each kind of operand.
template <class For>
constexpr IntegerSchemes integer_table() {
  const auto on_bytes = [](Scheme scheme) {
    return IntegerSchemes::OnBytes{.on_weight = scheme,
                                   .on_matrix = unpacking(scheme, copy_bytes_to_panels, 1)};
  };
  return {.in_groups = for_groups<For, false>(),
          .in_two_levels = for_groups<For, true>(),
          .int16 = for_int16<typename For::ShortWeights>(),
          .one_scale = on_whole_rows<typename For::SignedRows, float>(),
          .signed_rows = on_bytes(on_whole_rows<typename For::SignedRows, std::int8_t>()),
          .unsigned_rows = on_bytes(on_whole_rows<typename For::UnsignedRows, std::uint8_t>())};
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
