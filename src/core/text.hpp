#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "oarlock/dtype.hpp"
#include "oarlock/error.hpp"
#include "oarlock/view.hpp"

// Messages are formatted in text.cpp alone, so that fmt is compiled once and is not linked.

namespace oarlock {

std::string format_text(fmt::string_view format, fmt::format_args arguments);

std::string to_text(const Dims& dims);  // "[2, 3]"
std::string to_text(Place place);       // "cpu", "cuda:0"
inline std::string_view to_text(DType dtype) { return name_of(dtype); }
template <class T>
const T& to_text(const T& value) {
  return value;
}

/// `fmt::format`, which also takes a `Dims`, a `Place` or a `DType`.
template <class... Arguments>
std::string text(fmt::string_view format, const Arguments&... arguments) {
  return [&](const auto&... shown) {
    return format_text(format, fmt::make_format_args(shown...));
  }(to_text(arguments)...);
}

/// Throws an `Error`. By convention the message is "operation: what it got and what it expected".
template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, fmt::string_view format,
                                                 const Arguments&... arguments) {
  throw Error(code, text(format, arguments...));
}

}  // namespace oarlock
