#pragma once

#include "kernels/product/tiling.hpp"

// The schemes of f32 and f64 that narrow weights share, once they are decoded.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class T>
void multiply_by_tiles(const Block& block);
template <class T>
void multiply_by_small_tiles(const Block& block, const Repeats& repeats);
template <class T>
void multiply_by_dots(const Block& block);
/// Unpacks a block of a weight whose outputs run along the depth.
template <class T>
void transpose_panels(Block& block, std::byte* room);

template <class T>
constexpr Scheme tiles = Tiling<PlainFormat<T>>::scheme("tiles", multiply_by_tiles<T>);
template <class T>
constexpr Scheme dots{.name = "dots",
                      .multiply = multiply_by_dots<T>,
                      .tile_columns = tiles<T>.tile_columns,
                      .element_bytes = sizeof(T),
                      .is_dots = true};

constexpr Scheme unpacking(Scheme scheme, decltype(Scheme::unpack) unpack, int bytes) {
  scheme.unpack = unpack;
  scheme.unpacked_bytes = bytes;
  return scheme;
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
