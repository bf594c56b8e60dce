#pragma once

#include "core/checks.hpp"
#include "oarlock/ragged.hpp"

namespace oarlock {

/// Offsets that have been checked.
class Sequences {
 public:
  Sequences(const Checks& check, const char* name, Offsets offsets) : offsets_(offsets) {
    if (offsets.empty())
      fail(ErrorCode::invalid_argument, "{}: {} is empty but must start with 0", check.operation(), name);
    if (offsets[0] != 0)
      fail(ErrorCode::invalid_argument, "{}: {}[0] is {} but must be 0", check.operation(), name, offsets[0]);
    for (Index s = 0; s < count(); ++s) {
      if (start(s + 1) < start(s)) {
        fail(ErrorCode::invalid_argument, "{}: {}[{}] is {}, which falls from {}", check.operation(), name,
             s + 1, start(s + 1), start(s));
      }
    }
  }

  /// Offsets into the first axis of `rows`.
  Sequences(const Checks& check, const char* name, Offsets offsets, const ConstView& rows)
      : Sequences(check, name, offsets) {
    if (offsets.back() != rows.shape(0)) {
      fail(ErrorCode::invalid_argument, "{}: {}[{}] is {} but must be the row count, {}", check.operation(),
           name, count(), offsets.back(), rows.shape(0));
    }
  }

  Index count() const { return std::ssize(offsets_) - 1; }
  Index start(Index sequence) const { return offsets_[static_cast<std::size_t>(sequence)]; }
  Index length(Index sequence) const { return start(sequence + 1) - start(sequence); }

 private:
  Offsets offsets_;
};

inline void check_count(const Checks& check, const char* what, Index count, const Sequences& sequences) {
  if (count != sequences.count()) {
    fail(ErrorCode::shape_mismatch, "{}: there are {} sequences but {} {}", check.operation(),
         sequences.count(), count, what);
  }
}

}  // namespace oarlock
