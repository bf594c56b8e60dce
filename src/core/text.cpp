#define FMT_HEADER_ONLY
#include "core/text.hpp"

#include <fmt/format.h>

namespace oarlock {

Error::Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

std::string format_text(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

std::string to_text(const Dims& dims) {
  std::string list;
  for (const std::int64_t value : dims) list += (list.empty() ? "" : ", ") + std::to_string(value);
  return "[" + list + "]";
}

std::string to_text(Place place) { return place.is_cpu() ? "cpu" : "cuda:" + std::to_string(place.device); }

}  // namespace oarlock
