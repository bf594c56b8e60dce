#pragma once

#include "kernels/product/tiling.hpp"
#include "kernels/quantized/staging.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <Storage Kind, class Multiplier>
constexpr void add_kernels(QuantizedTable& table) {
  using Format = QuantizedFormat<Kind, Multiplier>;
  QuantizedKernels& kernels = table[static_cast<std::size_t>(Kind)];
  kernels.multiply = Tiling<Format>::multiply;
  if constexpr (Kind == Storage::int16) {
    kernels.stage = stage_int16;
  } else {
    kernels.stage = ByteStager<Format>::stage;
  }
}

/// The kernels of every integer storage, from a multiplier for each width.
template <class ForShorts, class ForBytes, class ForSmallBytes>
constexpr QuantizedTable quantized_table() {
  QuantizedTable table{};
  add_kernels<Storage::int16, ForShorts>(table);
  add_kernels<Storage::int8, ForBytes>(table);
  add_kernels<Storage::int6, ForSmallBytes>(table);
  add_kernels<Storage::int4, ForSmallBytes>(table);
  return table;
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
