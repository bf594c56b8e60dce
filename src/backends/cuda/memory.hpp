#pragma once

#include <memory>

#include "core/arithmetic.hpp"
#include "oarlock/view.hpp"

// What tensors need of a device. They have no context, and so no stream.

namespace oarlock::cuda {

/// Releasing it waits for the device.
std::shared_ptr<void> allocate(Index bytes, Place place);

/// These wait for the whole device, before and after.
void zero_now(const View& y);
void copy_now(const ConstView& from, const View& to);

}  // namespace oarlock::cuda
