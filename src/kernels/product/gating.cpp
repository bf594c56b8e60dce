#include "kernels/product/gating.hpp"

#include "kernels/math.hpp"
#include "kernels/rows/lane_sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T, class Combine>
HWY_INLINE void combine_factors(const T* g, const T* u, T* y, Index count, const Combine& combine) {
  for_each_lanes<T>(count, [&](Index first, const auto& taken) OARLOCK_INLINE_LAMBDA {
    Vec<T> gates, ups;
    if (u != nullptr) {
      gates = taken.load(g + first);
      ups = taken.load(u + first);
    } else if (first + lanes<T> <= count) {
      hn::LoadInterleaved2(Tag<T>(), g + 2 * first, gates, ups);
    } else {
      T rest[2 * lanes<T>] = {};
      std::copy(g + 2 * first, g + 2 * count, rest);
      hn::LoadInterleaved2(Tag<T>(), rest, gates, ups);
    }
    taken.store(combine(gates, ups), y + first);
  });
}

template <class T>
[[gnu::flatten]] void apply_gate(const Gate& gate, const void* g, const void* u, void* y, Index count) {
  const auto with = [&](const auto& combine) OARLOCK_INLINE_LAMBDA {
    combine_factors(static_cast<const T*>(g), static_cast<const T*>(u), static_cast<T*>(y), count, combine);
  };
  if (gate.clamp) {
    const Vec<T> limit = splat(static_cast<T>(gate.clamp->limit)),
                 alpha = splat(static_cast<T>(gate.clamp->alpha)),
                 offset = splat(static_cast<T>(gate.clamp->offset));
    // By comparisons, which keep a NaN on every instruction set.
    return with([&](Vec<T> gates, Vec<T> ups) OARLOCK_INLINE_LAMBDA {
      gates = hn::IfThenElse(gates > limit, limit, gates);
      ups = hn::IfThenElse(hn::Abs(ups) > limit, hn::CopySign(limit, ups), ups);
      return Math<T>::sigmoid(alpha * gates) * (gates * (ups + offset));
    });
  }
  if (gate.activation == Activation::none)
    return with([](Vec<T> gates, Vec<T> ups) OARLOCK_INLINE_LAMBDA { return gates * ups; });
  with_activation<T>(gate.activation, [&](auto function) OARLOCK_INLINE_LAMBDA {
    with([&](Vec<T> gates, Vec<T> ups) OARLOCK_INLINE_LAMBDA { return function(gates) * ups; });
  });
}

template <class T>
void add_weighted(const void* const* rows, const void* weights, Index terms, void* y, Index count) {
  for_each_lanes<T>(count, [&](Index first, const auto& taken) OARLOCK_INLINE_LAMBDA {
    const auto term = [&](Index number) OARLOCK_INLINE_LAMBDA {
      return taken.load(static_cast<const T*>(rows[number]) + first) *
             splat(static_cast<const T*>(weights)[number]);
    };
    Vec<T> sum = term(0);
    for (Index number = 1; number < terms; ++number) sum = sum + term(number);
    taken.store(sum, static_cast<T*>(y) + first);
  });
}

}  // namespace

constinit const GatingTable gating_table{
    {{.gate = apply_gate<float>, .add_weighted = add_weighted<float>},
     {.gate = apply_gate<double>, .add_weighted = add_weighted<double>}}};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
