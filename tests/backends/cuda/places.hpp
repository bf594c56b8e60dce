#pragma once

#include <cstdlib>
#include <deque>
#include <limits>

#include "core/dtypes.hpp"
#include "core/overlap.hpp"
#include "core/text.hpp"
#include "support/support.hpp"

namespace oarlock {
inline void PrintTo(Place place, std::ostream* out) { *out << (place.is_cpu() ? "cpu" : "cuda"); }
}  // namespace oarlock

namespace oarlock::test {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// Empty if there is a device.
inline std::string why_there_is_no_device() {
  try {
    cuda::devices();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

/// A test that runs on the CPU and on a device, and is skipped where there is none, unless one is needed.
class InEachPlace : public ::testing::TestWithParam<Place> {
 protected:
  void SetUp() override {
    if (GetParam().is_cpu()) return;
    const std::string reason = why_there_is_no_device();
    if (reason.empty()) return;
    if (std::getenv("OARLOCK_TEST_NEEDS_DEVICE") != nullptr) GTEST_FAIL() << reason;
    GTEST_SKIP() << reason;
  }

  /// The twin of some host memory in the place: the same bytes, gaps included, seen through the same strides.
  View there(const ConstView& host) {
    const ByteRange range = byte_range(host);
    const std::uintptr_t shift = range.first % 16;
    const View bytes(reinterpret_cast<void*>(range.first), DType::u8, {range.end - range.first});
    Tensor memory(DType::u8, {shift + bytes.size()}, GetParam());
    const View twin = memory.view().slice(0, static_cast<Index>(shift), memory.size());
    transfer(bytes, twin);
    twins_.push_back({bytes, twin, std::move(memory)});
    const Index origin = host.size() == 0 ? 0 : reinterpret_cast<std::uintptr_t>(host.data()) - range.first;
    return {advance(twin.data(), origin), host.dtype(), host.shape(), host.strides(), GetParam()};
  }

  /// The twin of an output, which `fetch` copies back.
  View output(const View& host) {
    const View twin = there(host);
    twins_.back().is_output = true;
    return twin;
  }

  /// Brings the outputs back, and frees every twin.
  void fetch() {
    for (const Twin& twin : twins_) {
      if (twin.is_output) transfer(twin.bytes, twin.host);
    }
    twins_.clear();
  }

  static Tensor here(const ConstView& view) { return transfer(view, Place::cpu()); }

 private:
  struct Twin {
    View host;
    View bytes;
    Tensor memory;
    bool is_output = false;
  };
  std::deque<Twin> twins_;
};

#define OARLOCK_TEST_IN_EACH_PLACE(Suite)                                           \
  class Suite : public ::oarlock::test::InEachPlace {};                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(Place::cpu(), Place::cuda()), \
                           ::testing::PrintToStringParamName())

}  // namespace oarlock::test
