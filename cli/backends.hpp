#pragma once

#include <functional>
#include <string>
#include <vector>

#include "oarlock/backend.hpp"
#include "oarlock/context.hpp"

namespace oarlock::cli {

/// The vendors' libraries that can be found, and the one that `OARLOCK_BACKEND` names.
std::vector<BackendInfo> usable_backends();

/// The seconds of one call in each context: the best of turns that they take.
std::vector<double> time_on_each(const std::function<void(const Context&)>& call,
                                 const std::vector<Context>& contexts);

void print_backends();

/// Times the calls of a trace on every back end, and says which is fastest.
void replay(const std::string& path);

}  // namespace oarlock::cli
