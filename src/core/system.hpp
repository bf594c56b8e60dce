#pragma once

#include <string>

#include "core/arithmetic.hpp"

// What only Linux offers is in system.cpp, affinity.cpp and io/replacement.cpp alone, each with a POSIX
// default.

namespace oarlock {

std::string cpu_name();
Index l2_cache_bytes();
bool has_arm_dot_product();

void advise_huge_pages(void* data, Index bytes);
/// Returns the whole pages in a range to the system. What the range held is lost.
void discard_pages(void* data, Index bytes);

/// The flag of `dlopen` that makes a library prefer its own symbols. It is 0 where there is none, and where
/// it would bypass a sanitizer's or a host's malloc.
int self_binding_flag();

}  // namespace oarlock
