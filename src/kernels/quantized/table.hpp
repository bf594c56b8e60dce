#pragma once

#include "kernels/product/plain.hpp"
#include "kernels/product/repeat.hpp"
#include "kernels/quantized/staging.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <Storage Kind, class Multiplier>
constexpr Scheme in_groups() {
  using Format = GroupFormat<Kind, Multiplier>;
  Scheme scheme =
      Tiling<Format>::scheme("integer groups", Tiling<Format>::multiply, {.bytes = Format::row_bytes});
  scheme.element_bytes = 2;  // With its share of what surrounds it.
  if constexpr (Format::bits == 16) {
    scheme.stager.stage = stage_int16;
  } else {
    scheme.stager.stage = ByteStager<Format>::stage;
  }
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
  return {.in_groups = for_narrow_storages<Scheme>([](auto storage) -> Scheme {
            constexpr Format format = format_of(storage);
            using OfBytes =
                std::conditional_t<format.bits <= 6, typename For::SmallWeights, typename For::ByteWeights>;
            using Multiplier = std::conditional_t<format.bits == 16, typename For::ShortWeights, OfBytes>;
            if constexpr (format.is_integer()) return in_groups<storage, Multiplier>();
            return {};
          }),
          .one_scale = on_whole_rows<typename For::SignedRows, float>(),
          .signed_rows = on_bytes(on_whole_rows<typename For::SignedRows, std::int8_t>()),
          .unsigned_rows = on_bytes(on_whole_rows<typename For::UnsignedRows, std::uint8_t>())};
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
