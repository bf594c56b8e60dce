// How products behave inside someone else's process: forks, floating-point modes and memory.

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <new>
#include <thread>

#include "support/machine.hpp"
#include "support/support.hpp"
#include "threads/float_modes.hpp"

namespace {
std::atomic<std::int64_t> allocations = 0;
std::atomic<std::size_t> allocated_bytes = 0;
}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  allocated_bytes += bytes;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) { return operator new(bytes, std::nothrow); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace oarlock::test {
namespace {

bool squares_ones() {
  const Tensor ones = tensor_of(DType::f32, {256, 256}, {1});
  Tensor square(DType::f32, {256, 256});
  gemm(ones, ones, square, {}, Context({.threads = 2}));
  return holds(square, {256});
}

TEST(Fork, TheChildUsesTheLibraryAndExitsCleanly) {
  const auto inverts_too = [] {
    Tensor twice = Tensor::zeros(DType::f64, {200, 200});
    const auto diagonal = [](Tensor& matrix) { return view(matrix.data<double>(), {200}, {201}); };
    fill(2, diagonal(twice));
    Tensor inverse = linalg::inv(twice, {}, Context({.threads = 2}));
    return squares_ones() && holds(diagonal(inverse), {0.5}) && asum(inverse) == 100;
  };
  ASSERT_TRUE(inverts_too());
  if (!can_fork_among_threads()) GTEST_SKIP();
  std::fflush(nullptr);
  // `exit` runs the destructors, which must not wait for the parent's workers.
  EXPECT_EXIT(std::exit(inverts_too() ? 42 : 1), ::testing::ExitedWithCode(42), "");
  EXPECT_TRUE(inverts_too());
}

TEST(Fork, BothProcessesCarryOnEvenFromTheMiddleOfOtherCalls) {
  if (!can_fork_among_threads()) GTEST_SKIP();
  ASSERT_TRUE(squares_ones());
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(squares_ones());
  });
  const auto fork_often = [] {
    for (int round = 0; round < 8; ++round) EXPECT_TRUE(succeeds_in_child(squares_ones));
  };
  const std::jthread second(fork_often);
  fork_often();
  EXPECT_TRUE(squares_ones());
}

TEST(FloatModes, WorkersRoundAsTheCallerDoes) {
  const Context two({.threads = 2});
  const Tensor x = random_tensor(DType::f32, {256, 64}, 1);
  const PackedWeight weight = pack(random_tensor(DType::f32, {256, 64}, 2));
  Tensor nearest(DType::f32, {256, 256}), alone(DType::f32, {256, 256}), shared(DType::f32, {256, 256});
  linear(x, weight, nearest, {}, two);
  std::fesetround(FE_UPWARD);
  linear(x, weight, alone, {}, Context({.threads = 1}));
  linear(x, weight, shared, {}, two);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(same_bits(alone, shared));
  EXPECT_FALSE(same_bits(alone, nearest));
}

#if defined(__x86_64__)
TEST(FloatModes, SubnormalsAreAllFlushedOrAllKept) {
  const Context two({.threads = 2});
  const Tensor ones = tensor_of(DType::f32, {256, 64}, {1}),
               tiny = tensor_of(DType::f32, {64, 256}, {0x1p-140});
  const PackedWeight packed = pack(tiny.t());
  Tensor c(DType::f32, {256, 256}), y(DType::f32, {256, 256});
  const unsigned usual = _mm_getcsr();
  for (const bool flushes : {false, true, false}) {
    _mm_setcsr(flushes ? usual | 0x8040 : usual);
    const FloatModes modes = FloatModes::current();
    gemm(ones, tiny, c, {}, two);
    linear(ones, packed, y, {}, two);
    EXPECT_EQ(FloatModes::current(), modes);
    _mm_setcsr(usual);
    EXPECT_TRUE(holds(c, {flushes ? 0 : 0x1p-134}));
    EXPECT_TRUE(same_bits(y, c));
  }
}
#endif

TEST(Memory, AWarmCallAllocatesNothing) {
  const Tensor a = random_tensor(DType::f32, {170, 170}, 1);
  const PackedWeight weight = pack(a), narrow = pack(a, {.storage = Storage::int4});
  Tensor c(DType::f32, {170, 170});
  for (const int threads : {1, 2}) {
    const Context context({.threads = threads});
    const auto calls = [&] {
      const std::int64_t before = allocations;
      gemm(a.t(), a.t(), c, {}, context);
      gemm(a.t(), a, c, {}, context);
      linear(a.t(), weight, c.t(), {.bias = a.t().select(0, 0), .activation = Activation::gelu}, context);
      linear(a, narrow, c, {}, context);
      linear_transposed(a, weight, c, {}, context);
      return allocations - before;
    };
    // A worker warms up when it first gets a task, which may be late on a busy machine.
    int calls_that_allocated = 0;
    for (int round = 0; round < 20; ++round) calls_that_allocated += calls() > 0 ? 1 : 0;
    EXPECT_LE(calls_that_allocated, threads == 1 ? 1 : 6);
  }
}

TEST(Memory, ScratchIsBoundedWhateverTheOperands) {
  const double one = 1;
  // Each has an operand just past the bound, and no more work than an emulated CPU without FMA can bear.
  for (const auto& [m, n, k] :
       {std::array{3000, 1500, 17}, {3000, 17, 1500}, {17, 17, 260'000}, {300'000, 20, 3}}) {
    Tensor wide(DType::f64, {m, n, 2});
    const View c = wide.view().select(2, 0);
    const std::size_t before = allocated_bytes;
    std::jthread([&, m = m, n = n, k = k] {
      gemm(view(&one, {m, k}, {0, 0}), view(&one, {k, n}, {0, 0}), c, {}, Context({.threads = 1}));
    }).join();
    EXPECT_LT(allocated_bytes - before, 32 << 20);
    EXPECT_TRUE(holds(c.select(0, m - 1), {1.0 * k}));
  }
}

}  // namespace
}  // namespace oarlock::test
