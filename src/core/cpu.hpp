#pragma once

#include <string_view>

#include "oarlock/context.hpp"

namespace oarlock {

/// Whether this CPU can run this build's kernels for `isa`.
bool cpu_supports(Isa isa);

/// What `Machine` records of this CPU.
bool has_byte_dot_product(Isa isa);
bool has_bf16_dot_product(Isa isa);
bool follows_long_strides();
bool prefers_near_prefetch();
bool prefers_one_stream();
bool prefers_l1_prefetch();
bool has_distant_cores();

/// The best supported instruction set that is not above `cap`.
Isa best_isa(Isa cap = Isa::avx512);

/// An unknown name is refused, as the value of `setting`.
Isa isa_named(std::string_view setting, std::string_view name);

}  // namespace oarlock
