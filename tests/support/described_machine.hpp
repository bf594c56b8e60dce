#pragma once

#include "core/context_state.hpp"

namespace oarlock::test {

/// A context that plans for `machine`, whose instructions this CPU must have.
inline Context context_for(const Machine& machine, int threads = 1) {
  Context context({.threads = threads, .isa = machine.isa});
  static_cast<Machine&>(const_cast<ContextState&>(state_of(context))) = machine;
  return context;
}

}  // namespace oarlock::test
