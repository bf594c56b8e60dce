#pragma once

#include <functional>

#include "bridge.hpp"

namespace oarlock::python {

/// One call of the library, on a step's inputs and then its outputs. It needs no GIL.
using Action = std::function<void(std::span<const View> operands, const Context& context)>;

/// The kinds of step, their operands and their settings are those of `oarlock.torch._compiler`.
Action action_for(std::string_view kind, const nb::dict& settings);

/// Keys are summed in blocks by their position, so padding on the left is cut off to keep a sequence's bits.
void attend_past_padding(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                         AttentionOptions options, const Context& context);

}  // namespace oarlock::python
