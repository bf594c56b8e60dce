#include <algorithm>
#include <cstdio>
#include <ctime>
#include <thread>

#include "load/allocations.hpp"
#include "load/jobs.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

struct Cost {
  double seconds = 1e9;
  double bytes = 0;
};

/// On a new thread, so that its scratch memory counts. The time is the CPU's, which other programs add little
/// to.
Cost cost_of(const Job& job) {
  const Context context = context_for_jobs(1);
  Cost cost;
  std::jthread([&] {
    take_peak_bytes();
    const std::int64_t before = bytes_in_use();
    for (int turn = 0; turn < 5; ++turn) {
      const std::clock_t start = std::clock();
      job.run(context);
      cost.seconds = std::min(cost.seconds, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    }
    cost.bytes = static_cast<double>(take_peak_bytes() - before);
  }).join();
  return cost;
}

// Quadratic growth would be 100 times. The bounds leave room for a job that falls out of a cache, and for the
// padding of a block that is large enough for huge pages.
TEST(Growth, TenTimesTheJobTakesAboutTenTimesTheTimeAndMemory) {
  const std::vector<Job> usual = make_jobs(10), large = make_jobs(100);
  for (std::size_t index = 0; index < usual.size(); ++index) {
    const Cost before = cost_of(usual[index]), after = cost_of(large[index]);
    std::printf("%-26s time %5.1f  memory %5.1f\n", usual[index].name.c_str(), after.seconds / before.seconds,
                after.bytes / before.bytes);
    EXPECT_LT(after.seconds, 50 * before.seconds) << usual[index].name;
    EXPECT_LT(after.bytes, 11 * before.bytes + (8 << 20)) << usual[index].name;
  }
}

TEST(Growth, ConvolutionsScratchDoesNotGrowWithTheImage) {
  const Tensor values = random_tensor(DType::f32, {32, 32, 3, 3}, 1);
  const PackedWeight dense = pack_convolution(values, {.storage = Storage::int16});
  const PackedWeight depthwise = pack_convolution(values.view().slice(1, 0, 1), {.groups = 32});
  const PackedWeight back = pack_convolution(values, {.transposed = true});
  for (const Dims& size : {Dims(56, 56), Dims(560, 560), Dims(3, 100000)}) {
    const Tensor x = Tensor::zeros(DType::f32, {1, 32, size[0], size[1]});
    Tensor y(DType::f32, x.shape());
    const Job job("convolutions", [&](const Context& context) {
      convolution(x, dense, y, {.arithmetic = Arithmetic::int16, .padding = 1}, context);
      convolution(x, dense, y, {.dilation = 50, .padding = 50}, context);
      convolution(x, depthwise, y, {.padding = 1}, context);
      convolution_transposed(x, back, y, {.padding = 1}, context);
      max_pool(x, y, {.kernel = 3, .stride = 1, .padding = 1}, context);
      return Tensor();
    });
    EXPECT_LT(cost_of(job).bytes, 4 << 20) << size[0];
  }
}

}  // namespace
}  // namespace oarlock::test
