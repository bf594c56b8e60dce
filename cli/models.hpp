#pragma once

#include <string>

#include "pack_plan.hpp"

namespace oarlock::cli {

void pack_command(const PackArguments& arguments);
void inspect_command(const std::string& path, bool verify);

}  // namespace oarlock::cli
