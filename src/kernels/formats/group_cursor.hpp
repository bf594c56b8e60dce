#pragma once

#include "formats/panels.hpp"
#include "kernels/formats/codecs.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Walks the groups of a tile's columns, and reads their scales, zero points and offsets as f32.
class GroupCursor {
  static constexpr int width = lanes<float>;
  static constexpr Index panel = panel_width;
  /// Scales are a stream of their own, which the CPU's prefetcher is slow to find.
  static constexpr Index bytes_ahead = 512;

 public:
  GroupCursor() = default;
  HWY_INLINE GroupCursor(const Groups& groups, Index column, Index panel_spacing = 1)
      : groups_(&groups),
        panel_spacing_(panel_spacing),
        entry_((column / panel * groups.per_panel + groups.first) * panel + column % panel),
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

  template <int Vectors>
  HWY_INLINE void read_scales(Floats (&scales)[Vectors]) const {
    read(groups_->scales, scales);
  }

  HWY_INLINE bool is_shifted() const {
    return groups_->zero_points != nullptr || groups_->offsets.entries != nullptr;
  }

  /// A value is (integer - zero point)·scale + offset. An offset of -0 changes no bits.
  template <int Vectors>
  HWY_INLINE void read_shifts(Storage storage, Floats (&zero_points)[Vectors],
                              Floats (&offsets)[Vectors]) const {
    if (groups_->zero_points != nullptr) {
      read_entries(groups_->zero_points + entry_, groups_->per_panel, zero_points);
      OARLOCK_UNROLL
      for (Floats& offset : offsets) offset = splat(-0.0F);
    } else {
      read(groups_->offsets, offsets);
      OARLOCK_UNROLL
      for (Floats& point : zero_points) point = splat(static_cast<float>(-format_of(storage).middle()));
    }
  }

 private:
  template <class Entry, int Vectors>
  HWY_INLINE void read_entries(const Entry* first, Index per_panel, Floats (&values)[Vectors]) const {
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Entry* entries =
          first + v * width / panel * panel_spacing_ * per_panel * panel + v * width % panel;
      if (v * width % panel == 0) prefetch_to_l1(advance(entries, bytes_ahead));
      if constexpr (std::integral<Entry>) {
        const auto bytes = hn::LoadU(hn::Rebind<Entry, Tag<float>>(), entries);
        values[v] = hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<std::int32_t>(), bytes));
      } else {
        values[v] = load_as<float>(entries);
      }
    }
  }

  template <int Vectors>
  HWY_INLINE void read(const GroupTable& table, Floats (&values)[Vectors]) const {
    const Index per_panel = groups_->per_panel;
    if (groups_->scale_type == ScaleType::f32)
      return read_entries(static_cast<const float*>(table.entries) + entry_, per_panel, values);
    if (groups_->scale_type == ScaleType::f16)
      return read_entries(static_cast<const Float16*>(table.entries) + entry_, per_panel, values);
    Floats factors[Vectors];
    const auto factor = static_cast<Index>(static_cast<std::size_t>(input_) / inputs_per_factor);
    read_entries(table.factors + first_factor_ + factor * panel, groups_->factors_per_panel, factors);
    read_entries(static_cast<const std::int8_t*>(table.entries) + entry_, per_panel, values);
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) values[v] = values[v] * factors[v];
  }

  const Groups* groups_ = nullptr;
  Index panel_spacing_ = 1;
  Index entry_ = 0;
  Index first_factor_ = 0;
  Index input_ = 0;
  Index end_ = 0;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
