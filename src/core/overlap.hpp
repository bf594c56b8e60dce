#pragma once

#include <cstdint>

#include "oarlock/view.hpp"

namespace oarlock {

/// Addresses [first, end).
struct ByteRange {
  std::uintptr_t first = 0;
  std::uintptr_t end = 0;

  bool meets(const ByteRange& other) const { return first < other.end && other.first < end; }
};

struct detail::ViewAccess {
  static ByteRange bytes(const ConstView& view) { return {view.first_byte_, view.end_byte_}; }
};

/// From a view's lowest byte to its highest. Empty views meet nothing.
inline ByteRange byte_range(const ConstView& view) { return detail::ViewAccess::bytes(view); }

// Both answers are exact, except that strides too tangled to settle in about a millisecond count as
// overlapping.

bool interleaved_views_overlap(const ConstView& a, const ConstView& b);
bool strided_view_overlaps_itself(const ConstView& view);

/// Whether some byte belongs to an element of both.
inline bool overlap(const ConstView& a, const ConstView& b) {
  return byte_range(a).meets(byte_range(b)) && interleaved_views_overlap(a, b);
}

/// Whether two positions name one element.
inline bool overlaps_itself(const ConstView& view) {
  return !view.is_contiguous() && strided_view_overlaps_itself(view);
}

}  // namespace oarlock
