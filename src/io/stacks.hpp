#pragma once

#include <set>
#include <string>

#include "oarlock/model.hpp"

// A tensor with three axes, such as a layer's experts, as a matrix for each index of the first.

namespace oarlock::io {

std::string name_in_stack(const std::string& stack, std::int64_t index);

/// The same model, with the matrices of the named plain tensors in their place.
Model split_stacks(const Model& model, const std::set<std::string>& stacks);

}  // namespace oarlock::io
