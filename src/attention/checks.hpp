#pragma once

#include "attention/attend.hpp"
#include "core/checks.hpp"

namespace oarlock {

/// Checks an operand of attention [..., heads, tokens, size], which may lack the axis of heads.
inline void check_tokens(const Checks& check, const char* name, const ConstView& view) {
  check.given(name, view);
  check.rank_at_least(name, view, 2);
  check.on_cpu(view.place());
  if (view.dtype() != DType::f32 && !is_half(view.dtype()))
    fail(ErrorCode::type_mismatch, "{}: {} is {} but must be f32, bf16 or f16", check.operation(), name,
         view.dtype());
}

inline Index heads_in(const ConstView& view) { return view.rank() > 2 ? view.shape(-3) : 1; }

/// The last three axes of a view.
inline Heads heads_of(const ConstView& view) {
  if (view.size() == 0) return {{nullptr, view.dtype(), 0, 0}, 0};
  return {Matrix::of(view), heads_in(view) > 1 ? view.stride(-3) : 0};
}

}  // namespace oarlock
