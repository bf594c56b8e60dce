#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "oarlock/oarlock.hpp"

namespace oarlock::cli {

/// One distinct call in a file that `OARLOCK_TRACE` wrote.
struct TracedCall {
  struct Operand {
    DType dtype;
    Dims shape;
    Dims strides;
  };

  std::string operation;
  std::vector<Operand> operands;
  int threads;
  double alpha;
  double beta;
  double parameter;
  Storage storage;
  std::int64_t first_line;
  std::int64_t count = 0;
};

/// Throws, naming the line, if the file is not a trace.
std::vector<TracedCall> read_trace(const std::string& path);

/// Makes random operands, and returns the call on them; or nothing, for an operation that is not replayed.
std::function<void(const Context&)> prepare_call(const TracedCall& call);

}  // namespace oarlock::cli
