#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "oarlock/model.hpp"

namespace oarlock::cli {

/// Control characters are escaped, so that text from a file can neither break a line nor drive a terminal.
std::string printable(std::string_view text);

std::string size_text(std::size_t bytes);              // "2.36 MB"
std::string storage_text(const PackedLayout& layout);  // "int4/32"

/// By Oarlock, and not as it is loaded.
inline bool is_packed_in_file(const ModelEntry& entry) { return entry.layout && entry.type_name == "U8"; }

/// A table with a row for each entry of a model, wide enough for them all.
class EntryTable {
 public:
  explicit EntryTable(const Model& model);

  std::string heading() const;
  std::string row(const ModelEntry& entry) const;

 private:
  std::size_t name_width_ = 4;
  std::size_t shape_width_ = 5;
};

/// One line on standard error that is written over and in the end erased. Only a terminal gets it.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void show(double share, std::string_view activity) const;

 private:
  bool is_terminal_;
};

}  // namespace oarlock::cli
