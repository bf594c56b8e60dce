#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>

#include "oarlock/linear.hpp"

// Mixtures of experts, for the CPU. `indices` [..., choices] is i32 or i64, and lists the experts that each
// token chose. One that is out of range is refused before anything is written. Each product has the bits of
// `linear`, so a token's result does not depend on its batch.

namespace oarlock {

/// A weight for each expert, all of one shape. It refers to a contiguous range of weights or of pointers to
/// them, and copies neither.
class WeightStack {
 public:
  WeightStack() noexcept = default;
  template <std::ranges::contiguous_range Range>
  requires std::same_as<std::ranges::range_value_t<Range>, PackedWeight> WeightStack(const Range& weights)
  noexcept : weights_(std::ranges::data(weights)), size_(std::ranges::ssize(weights)) {}
  template <std::ranges::contiguous_range Range>
  requires std::convertible_to < std::ranges::range_value_t<Range>,
  const PackedWeight* > WeightStack(const Range& pointers) noexcept
      : pointers_(std::ranges::data(pointers)),
  size_(std::ranges::ssize(pointers)) {}

  std::int64_t size() const noexcept { return size_; }
  const PackedWeight* operator[](std::int64_t expert) const noexcept {
    return pointers_ != nullptr ? pointers_[expert] : weights_ + expert;
  }

 private:
  const PackedWeight* weights_ = nullptr;
  const PackedWeight* const* pointers_ = nullptr;
  std::int64_t size_ = 0;
};

struct IndexedOptions {
  Held<ConstView> bias = {};  ///< [experts, outputs]; optional
  Activation activation = Activation::none;
  Arithmetic arithmetic = Arithmetic::full;
  /// An index, such as -1, that chooses no expert and gives zeros.
  std::optional<std::int64_t> ignore_index = {};
};

/// y [..., choices, outputs] = activation(x·Wᵀ + bias), with the weight and bias of each choice. x is
/// [..., inputs], or [..., choices, inputs] to give each choice a row of its own.
OARLOCK_API void indexed_linear(const ConstView& x, const WeightStack& weights, const ConstView& indices,
                                const View& y, const IndexedOptions& options = {},
                                const Context& context = {});

/// Where a checkpoint has the outputs of each expert's `up`.
enum class UpLayout : std::uint8_t {
  separate,
  second_half,  ///< Of the gate's weight and bias, as in Granite.
  interleaved,  ///< The odd ones of the gate's weight and bias, as in gpt-oss.
};

struct Experts {
  WeightStack gate = {};  ///< [hidden, inputs], or twice as many outputs if it holds `up` too
  WeightStack up = {};    ///< [hidden, inputs], or else empty
  WeightStack down = {};  ///< [outputs, hidden]
};

struct ExpertOptions {
  Activation activation = Activation::silu;
  Arithmetic arithmetic = Arithmetic::full;
  Held<ConstView> gate_bias = {};  ///< Each is [experts, its weight's outputs], and optional.
  Held<ConstView> up_bias = {};
  Held<ConstView> down_bias = {};
  /// Takes the place of `silu`.
  std::optional<ClampedGate> clamp = {};
  UpLayout up_layout = UpLayout::separate;
  /// An index, such as -1, that chooses no expert and adds nothing.
  std::optional<std::int64_t> ignore_index = {};
};

/// y [..., outputs] is the sum over a token's choices of score·down(gated_linear(x)), for x [..., inputs] and
/// the router's `scores` [..., choices]. Each product with a score is rounded, and they are added in order.
OARLOCK_API void gated_experts(const ConstView& x, const Experts& experts, const ConstView& indices,
                               const ConstView& scores, const View& y, const ExpertOptions& options = {},
                               const Context& context = {});

}  // namespace oarlock
