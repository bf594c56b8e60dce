#pragma once

#include "core/checks.hpp"
#include "formats/panels.hpp"
#include "oarlock/linear.hpp"

// What the library knows of a `PackedWeight`, beyond its public face.

namespace oarlock {

struct detail::PackedAccess {
  using State = PackedWeight::State;
  static State& state(PackedWeight& weight) { return weight.state_; }
  static const State& state(const PackedWeight& weight) { return weight.state_; }
};

/// The owner of a weight's bytes that only another library can read. Arguments have been checked.
class ForeignWeight {
 public:
  /// Null for a weight in a format of ours.
  static const ForeignWeight* of(const PackedWeight& weight) {
    if (weight.layout().version != vendor_layout_version || !weight.place().is_cpu()) return nullptr;
    return static_cast<const ForeignWeight*>(detail::PackedAccess::state(weight).owner.get());
  }

  virtual void repack(const ConstView& values, const Context& context) const = 0;
  virtual void linear(const ConstView& x, const View& y, const LinearOptions& options,
                      const Context& context) const = 0;
  /// Throws, for any other operation.
  [[noreturn]] virtual void refuse(const char* operation) const = 0;

 protected:
  ~ForeignWeight() = default;
};

inline Panels panels_of(const PackedWeight& weight, const char* operation = "packed weight") {
  if (const ForeignWeight* foreign = ForeignWeight::of(weight)) foreign->refuse(operation);
  return {weight.layout(), weight.bytes().data()};
}

/// A packed weight is in the place of another operand, and shares no byte with it.
inline void check_apart(const Checks& check, const PackedWeight& weight, const char* name,
                        const ConstView& operand) {
  check.place(name, operand, weight.place());
  const auto first = reinterpret_cast<std::uintptr_t>(weight.bytes().data());
  if (byte_range(operand).meets({first, first + weight.bytes().size()})) [[unlikely]] {
    check.apart("the packed weight",
                ConstView(weight.bytes().data(), DType::u8, {weight.bytes().size()}, weight.place()), name,
                operand);
  }
}

}  // namespace oarlock
