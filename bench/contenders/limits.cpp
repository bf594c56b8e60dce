#include "limits.hpp"

#include "worker.hpp"

namespace bench {
namespace {

/// The seconds that `flops` f32 operations take at the FMA peak.
Trial peak(const Case& wanted) {
  return {.seconds = [flops = static_cast<double>(wanted.number("flops")),
                      count = static_cast<int>(wanted.number("threads", threads()))] {
    return flops / oarlock::cli::measure_peak_flops(oarlock::Context().isa(), count);
  }};
}

/// The seconds that reading `bytes` takes, out of a working set of `footprint` bytes.
Trial read(const Case& wanted) {
  return {.seconds = [bytes = static_cast<double>(wanted.number("bytes")),
                      footprint = wanted.number("footprint")] {
    return bytes / oarlock::cli::measure_read_bandwidth(oarlock::Context().isa(), threads(), footprint);
  }};
}

const Operation operations[] = {{"peak", peak}, {"read", read}};

}  // namespace

std::string about() { return oarlock::cpu_info().name; }

}  // namespace bench
