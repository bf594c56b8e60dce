#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <stdexcept>

#include "oarlock/oarlock.hpp"

class Page : public testing::Test {
 protected:
  /// An example that needs a library or a device which is not here is skipped from that call on.
  static void run(void (*examples)()) {
    try {
      oarlock::backend_info("reference");  // The simulated device computes with it.
      examples();
    } catch (const oarlock::Error& error) {
      if (error.code() != oarlock::ErrorCode::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }
};
