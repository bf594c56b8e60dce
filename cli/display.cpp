#include "display.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace oarlock::cli {
namespace {

constexpr const char* erase_line = "\r\033[K";

std::string shape_text(const ModelEntry& entry) { return fmt::format("[{}]", fmt::join(entry.shape, ", ")); }

std::string type_text(const ModelEntry& entry) {
  if (is_packed_in_file(entry)) return "packed " + storage_text(*entry.layout);
  return entry.scheme.empty() ? entry.type_name : fmt::format("{} of {}", entry.type_name, entry.scheme);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto code = [&](std::size_t place) {
      return place < text.size() ? static_cast<unsigned char>(text[place]) : 0;
    };
    // U+0080 to U+009F are controls too.
    const bool is_wide_control = code(at) == 0xC2 && code(at + 1) >= 0x80 && code(at + 1) < 0xA0;
    if (is_wide_control) ++at;
    if (is_wide_control || code(at) < ' ' || code(at) == 0x7F) {
      result += fmt::format("\\x{:02x}", code(at));
    } else {
      result += text[at];
    }
  }
  return result;
}

std::string size_text(std::size_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  double size = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; size >= 999.5; size /= 1000) ++prefix;
  return fmt::format("{:.3g} {}B", size, *prefix);
}

std::string storage_text(const PackedLayout& layout) {
  return fmt::format("{}{}{}", name_of(layout.storage),
                     layout.group_size == 0 ? "" : fmt::format("/{}", layout.group_size),
                     layout.has_zero_points ? "+z"
                     : layout.has_offsets   ? "+o"
                                            : "");
}

EntryTable::EntryTable(const Model& model) {
  constexpr std::size_t widest = 80;
  for (const ModelEntry& entry : model.entries()) {
    name_width_ = std::clamp(printable(entry.name).size(), name_width_, widest);
    shape_width_ = std::clamp(shape_text(entry).size(), shape_width_, widest);
  }
}

std::string EntryTable::heading() const {
  return fmt::format("{:<{}}  {:<{}}  {:<16}{:>9}", "name", name_width_, "shape", shape_width_, "type",
                     "size");
}

std::string EntryTable::row(const ModelEntry& entry) const {
  return fmt::format("{:<{}}  {:<{}}  {:<16}{:>9}", printable(entry.name), name_width_, shape_text(entry),
                     shape_width_, type_text(entry), size_text(entry.bytes.size()));
}

ProgressLine::ProgressLine() : is_terminal_(isatty(STDERR_FILENO) == 1) {}

ProgressLine::~ProgressLine() {
  if (is_terminal_) std::fputs(erase_line, stderr);
}

void ProgressLine::show(double share, std::string_view activity) const {
  if (is_terminal_) fmt::print(stderr, "{}{:3.0f}% {:.70}", erase_line, 100 * share, printable(activity));
}

}  // namespace oarlock::cli
