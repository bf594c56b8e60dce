#pragma once

// A contender is a program that compare.py drives through its standard input, a line at a time:
//
//   OPERATION key=value ...   prepares a case, and answers with the result's error, or "unsupported"
//   time [seconds=TURN]       answers with the seconds that one call of the prepared case takes
//   about                     answers with the contender's name and version

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace bench {

using Index = std::int64_t;

struct Case {
  std::string operation;
  std::map<std::string, std::string> fields;

  Index number(const std::string& key, Index fallback = 0) const;
  std::string word(const std::string& key, const std::string& fallback = "") const;
};

struct Trial {
  /// The ways in which the contender can do the work, of which the fastest is kept. None means unsupported.
  std::vector<std::function<void()>> ways = {};
  /// The relative error of what one run leaves behind.
  std::function<double()> error = {};
  /// Instead of `ways`, for work that times itself.
  std::function<double()> seconds = {};
};

/// A static one of these adds an operation to the contender.
struct Operation {
  Operation(const std::string& name, std::function<Trial(const Case&)> prepare);
};

/// Each contender defines it.
std::string about();

/// The program's argument: a library's path, for contenders that load one.
const std::string& argument();

/// The threads to use, which the contenders' own variables are set to as well.
int threads();

/// Zeroed bytes aligned to a cache line.
std::shared_ptr<void> allocate(Index bytes);

}  // namespace bench
