#pragma once

#include "kernels/formats/group_cursor.hpp"
#include "kernels/quantized/groups/chunk.hpp"

// How a tile gets a weight's scales, one run after another. An offset is what the sum of a run's activations
// is multiplied by.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class Way>
using RunScale = std::conditional_t<Way::scaling == Scaling::in_integers, Ints, Floats>;

/// Read from the weight's tables.
template <class Way, int Vectors>
class StoredScales {
  static constexpr bool has_two_levels = Way::scaling != Scaling::at_once;

 public:
  HWY_INLINE StoredScales(const Groups& groups, Index column) : groups_(&groups), cursor_(groups, column) {}

  HWY_INLINE bool is_shifted() const {
    return groups_->zero_points != nullptr || groups_->offsets.entries != nullptr;
  }
  HWY_INLINE void move() { cursor_.move(Way::run); }

  HWY_INLINE void read_scales(RunScale<Way> (&scales)[Vectors]) const {
    with_type([&](auto type) OARLOCK_INLINE_LAMBDA {
      cursor_.prefetch_entries<type, Vectors>(groups_->scales);
      OARLOCK_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if constexpr (Way::scaling == Scaling::in_integers) {
          scales[v] = Way::Multiplier::spread(cursor_.integers<type>(groups_->scales, v));
        } else {
          scales[v] = cursor_.entries<type>(groups_->scales, v);
        }
      }
    });
  }

  /// What a chunk's runs share, if its scales have two levels.
  struct Factors {
    Floats of_scales[Vectors], of_offsets[Vectors];
  };
  HWY_INLINE void read_factors([[maybe_unused]] Factors& shared) const {
    if constexpr (has_two_levels) {
      const GroupTable& offsets =
          groups_->zero_points == nullptr && is_shifted() ? groups_->offsets : groups_->scales;
      cursor_.prefetch_factors<Vectors>(groups_->scales);
      cursor_.prefetch_factors<Vectors>(offsets);
      OARLOCK_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        shared.of_scales[v] = cursor_.factors(groups_->scales, v);
        shared.of_offsets[v] = cursor_.factors(offsets, v);
      }
    }
  }

  HWY_INLINE void read_offsets(const Factors& shared, Floats (&offsets)[Vectors]) const {
    with_type([&](auto type) OARLOCK_INLINE_LAMBDA {
      const auto value = [&](const GroupTable& table, const Floats* factors, int v) OARLOCK_INLINE_LAMBDA {
        return has_two_levels ? cursor_.entries<type>(table, v) * factors[v]
                              : cursor_.entries<type>(table, v);
      };
      if (groups_->zero_points != nullptr) {
        cursor_.prefetch_zero_points<Vectors>();
        OARLOCK_UNROLL
        for (int v = 0; v < Vectors; ++v)
          offsets[v] = hn::Neg(cursor_.zero_points(v)) * value(groups_->scales, shared.of_scales, v);
        return;
      }
      cursor_.prefetch_entries<type, Vectors>(groups_->offsets);
      const Floats middle = splat(groups_->middle);
      OARLOCK_UNROLL
      for (int v = 0; v < Vectors; ++v)
        offsets[v] = fma(middle, value(groups_->scales, shared.of_scales, v),
                         value(groups_->offsets, shared.of_offsets, v));
    });
  }

 private:
  template <class Use>
  HWY_INLINE void with_type(const Use& use) const {
    with_scale_type<has_two_levels>(groups_->scale_type, use);
  }

  const Groups* groups_;
  GroupCursor cursor_;
};

/// Those of one chunk, read once for many tiles.
template <class Way, int Vectors>
struct DecodedChunk {
  struct Run {
    RunScale<Way> scales[Vectors];
    Floats offsets[Vectors];
  } runs[Way::runs];
  typename StoredScales<Way, Vectors>::Factors factors;
  bool is_shifted;

  HWY_NOINLINE void read(const StoredScales<Way, Vectors>& first, Index count) {
    StoredScales<Way, Vectors> stored = first;
    stored.read_factors(factors);
    is_shifted = stored.is_shifted();
    for (Run* run = runs; run < runs + count; ++run, stored.move()) {
      stored.read_scales(run->scales);
      if (is_shifted) stored.read_offsets(factors, run->offsets);
    }
  }
};

template <class Way, int Vectors>
struct DecodedScales {
  using Factors = typename StoredScales<Way, Vectors>::Factors;

  HWY_INLINE bool is_shifted() const { return chunk->is_shifted; }
  HWY_INLINE void move() { ++run; }
  HWY_INLINE void read_factors(Factors& shared) const {
    OARLOCK_UNROLL
    for (int v = 0; v < (Way::scaling == Scaling::at_once ? 0 : Vectors); ++v)
      shared.of_scales[v] = chunk->factors.of_scales[v];
  }
  HWY_INLINE void read_scales(RunScale<Way> (&scales)[Vectors]) const {
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) keep_in_register(scales[v] = run->scales[v]);
  }
  HWY_INLINE void read_offsets(const Factors& /*shared*/, Floats (&offsets)[Vectors]) const {
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) keep_in_register(offsets[v] = run->offsets[v]);
  }

  const DecodedChunk<Way, Vectors>* chunk;
  const typename DecodedChunk<Way, Vectors>::Run* run = chunk->runs;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
