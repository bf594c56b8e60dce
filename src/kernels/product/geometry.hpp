#pragma once

#include "core/arithmetic.hpp"
#include "oarlock/context.hpp"
#include "oarlock/dtype.hpp"

// The sizes of each instruction set's usual tiles, which both the kernels and the planner read.

namespace oarlock::kernels {

constexpr int registers_of(Isa isa) { return isa == Isa::avx512 || isa == Isa::neon ? 32 : 16; }

constexpr int lanes_of(Isa isa, int element_bytes) {
  switch (isa) {
    case Isa::avx512: return 64 / element_bytes;
    case Isa::avx2: return 32 / element_bytes;
    case Isa::neon: return 16 / element_bytes;
    case Isa::portable: break;
  }
  return 1;
}

// 6 × 4 sums, 4 vectors of b and a broadcast take 29 of 32 registers, and 8 × 3 take 28 with a quarter less
// traffic from the L2 cache; 6 × 2 take 15 of 16. Few rows need more vectors to hide the latency of an FMA. A
// tile thinner than a panel is a power of two, so it stays inside one.
constexpr int usual_tile_rows(Isa isa) { return isa == Isa::portable ? 2 : 6; }
constexpr int tallest_tile_rows(Isa isa) { return isa == Isa::portable ? 2 : 8; }
constexpr int tile_vectors(Isa isa, int rows) {
  if (isa == Isa::avx2) return rows == 1 ? 8 : rows == 2 ? 4 : rows <= 6 ? 2 : 1;
  return rows <= 6 ? 4 : isa == Isa::avx512 ? 3 : 2;
}

/// The steps of a right operand that fits in registers.
constexpr int tiny_depth_of(Isa isa) { return isa == Isa::portable ? 4 : registers_of(isa) / 2; }

/// What a planner needs of the above, for sums of one type.
struct Geometry {
  constexpr Geometry(Isa isa, DType sums)
      : lanes(sums == DType::f64 ? lanes_of(isa, 8) : lanes_of(isa, 4)),
        tile_columns(tile_vectors(isa, usual_tile_rows(isa)) * lanes),
        tiny_depth(tiny_depth_of(isa)) {}

  int lanes;
  int tile_columns;
  int tiny_depth;
};

/// Rows this far apart all fall in one set of the L1 cache.
inline constexpr Index l1_period = 4096;

/// Whether tiles of 8 rows do better than tiles of 6: they must be fewer, and not evict their own rows.
constexpr bool suits_tall_tiles(Index rows, Index a_row_stride) {
  return (rows + 7) / 8 < (rows + 5) / 6 && a_row_stride % l1_period != 0;
}

}  // namespace oarlock::kernels
