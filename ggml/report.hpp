#pragma once

#include "plan.hpp"

namespace oarlock::ggml {

/// Logs what runs on Oarlock and what on ggml: once, and again only if a later graph leaves more to ggml.
void report(const Plan& plan, const Context& context);

}  // namespace oarlock::ggml
