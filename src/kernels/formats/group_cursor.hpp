#pragma once

#include "formats/panels.hpp"
#include "kernels/formats/codecs.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Calls `use` with a scale type as a constant.
template <bool HasFactors, class Use>
HWY_INLINE void with_scale_type(ScaleType type, const Use& use) {
  using enum ScaleType;
  if constexpr (HasFactors) {
    if (type == two_level) return use(std::integral_constant<ScaleType, two_level>());
    use(std::integral_constant<ScaleType, two_level_nibbles>());
  } else {
    if (type == f16) return use(std::integral_constant<ScaleType, f16>());
    if (type == f32) return use(std::integral_constant<ScaleType, f32>());
    use(std::integral_constant<ScaleType, e8m0>());
  }
}

/// Walks the groups of a tile's columns, and reads their scales, zero points and offsets. `vector` counts the
/// tile's vectors of columns.
class GroupCursor {
  static constexpr int width = lanes<float>;
  static constexpr Index panel = panel_width;

 public:
  GroupCursor() = default;
  HWY_INLINE GroupCursor(const Groups& groups, Index column)
      : groups_(&groups),
        first_entry_(column / panel * groups.per_panel * panel + column % panel),
        entry_(first_entry_ + groups.first * panel),
        first_factor_(column / panel * groups.factors_per_panel * panel + column % panel),
        input_(groups.first_input),
        end_((groups.first + 1) * groups.size) {}

  /// Of this group.
  HWY_INLINE Index inputs_left() const { return end_ - input_; }

  HWY_INLINE void move(Index inputs) {
    input_ += inputs;
    if (input_ < end_) return;
    end_ += groups_->size;
    entry_ += panel;
  }

  /// A tile reads a little from each of its panels' tables, which the CPU's prefetcher cannot follow. The
  /// next tile's lie end to end, so these ask for them in that order, at this tile's pace.
  template <ScaleType Type, int Vectors>
  HWY_INLINE void prefetch_entries(const GroupTable& table) const {
    prefetch_next_tile<Vectors, bytes_of(Type)>(table.entries, first_entry_, entry_, groups_->per_panel);
  }
  template <int Vectors>
  HWY_INLINE void prefetch_factors(const GroupTable& table) const {
    prefetch_next_tile<Vectors, sizeof(Float16)>(table.factors, first_factor_, factor(),
                                                 groups_->factors_per_panel);
  }
  template <int Vectors>
  HWY_INLINE void prefetch_zero_points() const {
    prefetch_next_tile<Vectors, 1>(groups_->zero_points, first_entry_, entry_, groups_->per_panel);
  }

  /// Of a table that has factors.
  template <ScaleType Type>
  HWY_INLINE Ints integers(const GroupTable& table, int vector) const {
    const Ints bytes = widened(entries_at<std::int8_t>(table.entries, vector));
    return Type == ScaleType::two_level ? bytes : hn::And(hn::ShiftRightSame(bytes, table.shift), splat(15));
  }
  HWY_INLINE Floats factors(const GroupTable& table, int vector) const {
    return load_as<float>(at(table.factors + factor(), groups_->factors_per_panel, vector));
  }

  /// Without their factors.
  template <ScaleType Type>
  HWY_INLINE Floats entries(const GroupTable& table, int vector) const {
    if constexpr (has_factors(Type)) {
      return hn::ConvertTo(Tag<float>(), integers<Type>(table, vector));
    } else if constexpr (Type == ScaleType::e8m0) {
      // The two smallest are subnormal.
      const Ints bytes = widened(entries_at<std::uint8_t>(table.entries, vector));
      return floats_from(
          hn::Max(hn::ShiftLeft<23>(bytes + splat(127 - e8m0_bias)), hn::ShiftLeft<21>(bytes + splat(1))));
    } else {
      return load_as<float>(
          entries_at<std::conditional_t<Type == ScaleType::f16, Float16, float>>(table.entries, vector));
    }
  }

  HWY_INLINE Floats zero_points(int vector) const {
    return hn::ConvertTo(Tag<float>(), widened(entries_at<std::int8_t>(groups_->zero_points, vector)));
  }

  template <int Vectors>
  HWY_INLINE void read_scales(Floats (&scales)[Vectors]) const {
    read(groups_->scales, scales);
  }

  /// A value is (integer - zero point)·scale + offset. An offset of -0 changes no bits.
  template <int Vectors>
  HWY_INLINE void read_shifts(Floats (&points)[Vectors], Floats (&offsets)[Vectors]) const {
    for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA {
      points[v] = groups_->zero_points != nullptr ? zero_points(v) : splat(-groups_->middle);
      offsets[v] = splat(-0.0F);
    });
    if (groups_->zero_points == nullptr) read(groups_->offsets, offsets);
  }

 private:
  template <int Vectors, Index Size>
  static HWY_INLINE void prefetch_next_tile(const void* table, Index first, Index now, Index per_panel) {
    constexpr Index panels = ceil_div(Vectors * width, panel);
    const void* ahead = advance(table, (first + (now - first + per_panel * panel) * panels) * Size);
    OARLOCK_UNROLL
    for (Index at = 0; at < panels * panel * Size; at += cache_line) prefetch_to_l2(advance(ahead, at));
  }

  HWY_INLINE Index factor() const {
    return first_factor_ + static_cast<Index>(static_cast<std::size_t>(input_) / inputs_per_factor) * panel;
  }

  template <class Entry>
  static HWY_INLINE const Entry* at(const Entry* first, Index per_panel, int vector) {
    return first + vector * width / panel * per_panel * panel + vector * width % panel;
  }

  template <class Entry>
  HWY_INLINE const Entry* entries_at(const void* table, int vector) const {
    return at(static_cast<const Entry*>(table) + entry_, groups_->per_panel, vector);
  }

  template <class Byte>
  static HWY_INLINE Ints widened(const Byte* bytes) {
    return hn::PromoteTo(Tag<std::int32_t>(), hn::LoadU(hn::Rebind<Byte, Tag<float>>(), bytes));
  }

  template <int Vectors>
  HWY_INLINE void read(const GroupTable& table, Floats (&values)[Vectors]) const {
    const auto as = [&](auto type) OARLOCK_INLINE_LAMBDA {
      prefetch_entries<type, Vectors>(table);
      for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA {
        values[v] = entries<type>(table, v);
        if constexpr (has_factors(type)) values[v] = values[v] * factors(table, v);
      });
    };
    if (has_factors(groups_->scale_type)) return with_scale_type<true>(groups_->scale_type, as);
    with_scale_type<false>(groups_->scale_type, as);
  }

  const Groups* groups_ = nullptr;
  Index first_entry_ = 0;
  Index entry_ = 0;
  Index first_factor_ = 0;
  Index input_ = 0;
  Index end_ = 0;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
