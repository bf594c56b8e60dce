#pragma once

#include <cstddef>
#include <memory>

namespace oarlock::io {

/// Takes over a file's mapping, and unmaps it when the result and its copies are gone.
std::shared_ptr<const void> own_mapping(void* data, std::size_t size);

/// Whether an address lies in one of those. It takes no lock.
bool is_in_mapped_file(const void* address);

}  // namespace oarlock::io
