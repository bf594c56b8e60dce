#pragma once

#include "core/arithmetic.hpp"
#include "oarlock/context.hpp"

namespace oarlock {

/// All that a plan may know of a CPU. It is a value, so that a test can describe a machine that it is not on.
struct Machine {
  Isa isa;
  Index l2_cache_bytes;
  /// Whether kernels may use the optional instructions: VNNI or Arm's sdot, and AVX-512's for bf16.
  bool has_byte_dot_product = false;
  bool has_bf16_dot_product = false;
  /// Whether rows that lie far apart are read about as fast as contiguous ones. AMD's prefetchers follow any
  /// stride, where Intel's stop at 2 KB.
  bool follows_long_strides = false;
  /// Whether streams from memory are best left to the CPU's own prefetcher. Zen 4 reads them a quarter slower
  /// if they are prefetched from far ahead.
  bool prefers_near_prefetch = false;
  /// Whether up to four rows best read a quantized weight as one stream. Zen 5 reads several a fifth slower,
  /// and Ice Lake one.
  bool prefers_one_stream = false;
  /// Whether memory streams faster through prefetches to the L1 cache, even from far ahead: by a fifth on
  /// Zen 5.
  bool prefers_l1_prefetch = false;
  /// Whether two cores may share no cache, as on AMD's chiplets. Waking a thread then takes some 3 µs.
  bool has_distant_cores = false;
};

}  // namespace oarlock
