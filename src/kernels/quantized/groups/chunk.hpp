#pragma once

#include "kernels/quantized/multipliers.hpp"
#include "kernels/quantized/quantized.hpp"

// int8 arithmetic on weights in groups. The depth is taken in chunks of 256 inputs, each made of runs, which
// are made of steps of four inputs.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

inline constexpr int chunk_inputs = inputs_per_factor;
inline constexpr int chunk_steps = chunk_inputs / 4;

/// What becomes of the exact sum of each run.
enum class Scaling {
  /// It is multiplied by the weight's scale and the activations', and added to the total.
  at_once,
  /// The chunk has one scale of activations and one factor. Until its end, only the weight's integer scales
  /// multiply: in integers if a run's sum fits 16 bits, and otherwise in f32.
  in_integers,
  in_floats,
};

/// The arithmetic of one kind of weight, whatever its bits.
template <class WordProducts, Scaling Order, int Run>
struct Way {
  using Multiplier = WordProducts;
  static constexpr Scaling scaling = Order;
  static constexpr int run = Run;
  static constexpr int runs = chunk_inputs / Run;
  /// The activations that share a scale.
  static constexpr int group = Order == Scaling::at_once ? activation_group : chunk_inputs;
};

/// What is added to each of a format's integers to make it unsigned. A sum's start takes it out again.
template <class Multiplier>
constexpr int bias_of(const Format& format) {
  return Multiplier::takes_signed_weights && (format.bits == 8 || format.has_levels()) ? 0 : -format.lowest();
}

/// A chunk of one row, quantized. Those of neighbouring rows are neighbours, so one pointer serves a tile.
template <class Way>
struct StagedChunk {
  std::int32_t words[Way::Multiplier::parts][chunk_steps];
  /// Of each run: minus what weights of 0 would sum to, and the sum of its integers times their scale.
  std::int32_t starts[Way::runs];
  float sums[Way::runs];
  float scales[chunk_inputs / Way::group];
  /// Of the whole row.
  float unit;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
