#pragma once

#include <atomic>

#include "core/arithmetic.hpp"
#include "core/lazy.hpp"
#include "core/machine.hpp"
#include "oarlock/context.hpp"

namespace oarlock {

namespace vendor {
class Library;
}

/// A context's options, resolved against the environment and the CPU.
struct detail::ContextState : Machine {
  explicit ContextState(ContextOptions given);

  int threads() const { return options.threads > 0 ? options.threads : default_threads(); }
  int default_threads() const;

  ContextOptions options;
  bool is_native;
  bool is_traced;
  bool is_direct;  // Native and not traced: a short call may go straight to its kernel.
  // Found on first use: see vendor/search.hpp.
  mutable std::atomic<const vendor::Library*> blas = nullptr;
  mutable std::atomic<const vendor::Library*> lapack = nullptr;
};

using detail::ContextState;

struct detail::ContextAccess {
  static const ContextState& state(const Context& context) {
    if (context.state_) return *context.state_;
    return default_state.get([] { return std::make_unique<ContextState>(ContextOptions{}); });
  }

 private:
  static inline constinit Lazy<ContextState> default_state;
};

inline const ContextState& state_of(const Context& context) { return detail::ContextAccess::state(context); }

}  // namespace oarlock
