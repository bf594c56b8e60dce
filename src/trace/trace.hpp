#pragma once

#include <initializer_list>
#include <string_view>

#include "core/context_state.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// Records one public call, from here to the end of the scope, if `OARLOCK_TRACE` is set. A call that throws
/// is left out, and so are the calls that an operation makes itself.
class Trace {
 public:
  template <class... Views>
  Trace(const ContextState& context, const char* operation, const Views&... operands) {
    if (context.is_traced) [[unlikely]]
      begin(context, operation, {&static_cast<const ConstView&>(operands)...});
  }
  ~Trace() {
    if (call_ != nullptr) [[unlikely]]
      end();
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Whether this call is being recorded.
  explicit operator bool() const { return call_ != nullptr; }

  /// These add to the record of a call that is being recorded.
  void operand(const ConstView& view) const { operand(view.dtype(), view.shape(), view.strides()); }
  void operand(DType dtype, const Dims& shape, const Dims& strides) const;
  void option(const char* name, double value) const;
  void option(const char* name, std::string_view value) const;

  /// Names the library that serves this thread's call. The default is "native".
  static void served_by(std::string_view backend);

  /// Adds the plan of this thread's call. Only the first is kept.
  static void planned(std::string_view plan);

  struct Call;

 private:
  void begin(const ContextState& context, const char* operation,
             std::initializer_list<const ConstView*> operands);
  void end() noexcept;

  Call* call_ = nullptr;
};

}  // namespace oarlock
