#pragma once

#include <vector>

#include "core/context_state.hpp"

namespace oarlock::test {

/// A context that plans for `machine`, whose instructions this CPU must have.
inline Context context_for(const Machine& machine, int threads = 1) {
  Context context({.threads = threads, .isa = machine.isa});
  static_cast<Machine&>(const_cast<ContextState&>(state_of(context))) = machine;
  return context;
}

/// This CPU with or without VNNI, or Arm's sdot.
inline Context with_dot_products(Isa isa, bool has_them, int threads = 1) {
  Machine machine = state_of(Context({.isa = isa}));
  machine.has_byte_dot_product = has_them;
  return context_for(machine, threads);
}

/// Without those instructions, and with them if this CPU has them.
inline std::vector<Context> each_way_to_multiply_bytes(Isa isa, int threads = 1) {
  std::vector<Context> contexts{with_dot_products(isa, false, threads)};
  if (state_of(Context({.isa = isa})).has_byte_dot_product)
    contexts.push_back(with_dot_products(isa, true, threads));
  return contexts;
}

}  // namespace oarlock::test
