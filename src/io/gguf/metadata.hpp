#pragma once

#include "io/gguf/cursor.hpp"

namespace oarlock::io::gguf {

/// A key or a tensor's name: UTF-8, and not too long.
std::string read_name(Cursor& cursor, std::string_view what);

/// Strings stay as they are, and every other value becomes its JSON.
Metadata read_metadata(Cursor& cursor, std::uint64_t count);

}  // namespace oarlock::io::gguf
