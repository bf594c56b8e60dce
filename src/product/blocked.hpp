#pragma once

#include "product/plan.hpp"

namespace oarlock {

/// Does a task on this thread, block by block.
void multiply_blocked(const Product& computed, const Plan& plan, const Task& task, Isa isa);

}  // namespace oarlock
