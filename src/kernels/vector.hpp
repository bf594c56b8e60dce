#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "oarlock/activation.hpp"
#include "oarlock/dtype.hpp"

// Kernels over contiguous elements of any alignment.

namespace oarlock::kernels {

/// y = f(a, b, parameter). The first five read b: `axpy` is parameter·a + b.
enum class Map : std::uint8_t {
  add,
  sub,
  mul,
  div,
  axpy,
  scale,
  square,
  reciprocal,
  pow,
  exp,
  erf,
  activate,
  log,
  sqrt
};
inline constexpr std::size_t map_count = static_cast<std::size_t>(Map::sqrt) + 1;

constexpr bool reads_two(Map map) { return map <= Map::axpy; }

/// y may be a or b. For `Map::activate` the parameter is the activation's number.
using MapRun = void (*)(const void* a, const void* b, void* y, Index count, double parameter);

enum class Reduction : std::uint8_t { dot, asum, largest_magnitude };

/// `largest_magnitude` is NaN if any element is. Only `dot` reads b.
using ReduceRun = double (*)(const void* a, const void* b, Index count);

struct VectorKernels {
  std::array<MapRun, map_count> maps;
  std::array<ReduceRun, 3> reductions;
  /// The position of the first element with this magnitude, or of the first NaN if it is NaN.
  Index (*find_magnitude)(const void* x, Index count, double magnitude);

  MapRun operator[](Map map) const { return maps[static_cast<std::size_t>(map)]; }
  ReduceRun operator[](Reduction reduction) const { return reductions[static_cast<std::size_t>(reduction)]; }
};

/// For f32, then f64.
using VectorTable = std::array<VectorKernels, 2>;
OARLOCK_DECLARE_KERNELS(VectorTable, vector_table)

inline const VectorKernels& vector_kernels(Isa isa, DType dtype) {
  return vector_table(isa)[dtype == DType::f64 ? 1 : 0];
}

/// Converts as many whole vectors as `count` holds, and returns how many elements that was.
using ConvertVectors = Index (*)(const void* from, void* to, Index count);

struct CopyKernels {
  /// Null for a pair of types that has no kernel.
  ConvertVectors (*converter)(DType from, DType to);
  /// Repeats the 64 bytes at `pattern`.
  void (*repeat)(const void* pattern, void* to, Index bytes);
};
OARLOCK_DECLARE_KERNELS(CopyKernels, copy_kernels)

}  // namespace oarlock::kernels
