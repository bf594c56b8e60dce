// How products behave inside someone else's process: forks, floating-point modes and memory.

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <new>
#include <set>
#include <thread>

#include "core/text.hpp"
#include "formats/formats.hpp"
#include "support/machine.hpp"
#include "support/support.hpp"
#include "threads/float_modes.hpp"
#include "threads/interruption.hpp"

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

TEST(Interruption, StopsABatchBetweenItsMembers) {
  const Tensor a = tensor_of(DType::f32, {200, 64, 64}, {1});
  Tensor c = Tensor::zeros(DType::f32, {200, 64, 64});
  const Interruptible scope([] { throw Error(ErrorCode::io, "stop"); });
  stop_if_interrupted();  // The first look only starts the clock.
  std::this_thread::sleep_for(std::chrono::milliseconds(110));
  EXPECT_TRUE(refuses(ErrorCode::io, "stop", [&] { matmul(a, a.t(), c, {}, Context({.threads = 1})); }));
  EXPECT_EQ(c.data<float>()[c.view().size() - 1], 0);
}

/// Runs every task on the calling thread, so that no worker is still cold.
class InTurn final : public Executor {
 public:
  int concurrency() const override { return 3; }
  void run(int count, Task task, void* argument) override {
    for (int index = 0; index < count; ++index) task(argument, index);
  }
};

/// Makes a call twice on a thread that has kept nothing, planned for one core and for three.
void expect_no_allocation_once_warm(const std::string& name,
                                    const std::function<void(const Context&)>& call) {
  for (const Context& context :
       {Context({.threads = 1}), Context({.executor = std::make_shared<InTurn>()})}) {
    std::jthread([&] {
      call(context);
      const std::int64_t before = allocations;
      call(context);
      const std::int64_t count = allocations - before;
      EXPECT_EQ(count, 0) << name << " on " << context.threads();
    }).join();
  }
}

TEST(Memory, AWarmLayerAllocatesNothing) {
  constexpr Index n = 150, k = 531;
  const Tensor values = random_tensor(DType::f32, {n, k}, 1), biases = random_tensor(DType::bf16, {n, 2}, 2);
  const ConstView bias = biases.view().select(1, 0);
  std::vector<PackOptions> packings{{Storage::int8, -1}};
  for (const Format& format : std::span(formats).subspan(3)) packings.push_back({format.storage});
  for (const PackOptions& packing : packings) {
    const PackedWeight weight = pack(values, packing);
    const std::array weights{&weight, &weight};
    for (const Arithmetic arithmetic : std::set{Arithmetic::full, traits_of(packing.storage).arithmetic}) {
      for (const auto& [m, dtype] :
           {std::pair<Index, DType>{1, DType::f32}, {5, DType::bf16}, {40, DType::f32}, {40, DType::f16}}) {
        // Halves lie by columns too, which takes every kind of staging.
        const auto matrix = [m = m, dtype = dtype](Index columns) {
          return Tensor::zeros(dtype, dtype == DType::f32 ? Dims{m, columns} : Dims{columns, m});
        };
        std::array memory{matrix(k), matrix(n), matrix(n)};
        const auto as_used = [](Tensor& each) { return each.dtype() == DType::f32 ? each.view() : each.t(); };
        const View x = as_used(memory[0]), y = as_used(memory[1]), z = as_used(memory[2]);
        const LinearOptions options{.bias = bias, .activation = Activation::gelu, .arithmetic = arithmetic};
        const std::array<LinearLayer, 2> layers{{{&weight, y, options}, {&weight, z, options}}};
        const std::array<Index, 3> offsets{0, m / 4, m};
        const std::string name =
            text("{} under {}, {} rows of {}", name_of(packing.storage), name_of(arithmetic), m, dtype);
        expect_no_allocation_once_warm(name, [&](const Context& context) {
          linear(x, weight, y, options, context);
          multi_linear(x, layers, context);
          gated_linear(x, weight, weight, y, {.arithmetic = arithmetic, .gate_bias = bias, .up_bias = bias},
                       context);
          ragged_linear(x, offsets, weights, y, options, context);
          if (x.dtype() == DType::f32) linear_transposed(y, weight, x, {}, context);
        });
      }
    }
  }
}

TEST(Memory, AWarmProductAllocatesNothing) {
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::i8}) {
    const Tensor a = Tensor::zeros(dtype, {3, 120, 120});
    Tensor c(dtype == DType::i8 ? DType::i32 : dtype, {3, 120, 120});
    const ConstView square = a.view().select(0, 0);
    const View result = c.view().select(0, 0);
    const std::array<GemmArguments, 2> group{
        {{square, square.t(), result}, {square.t(), square, c.view().select(0, 1)}}};
    const std::array<Index, 4> offsets{0, 1, 30, 120};
    expect_no_allocation_once_warm(std::string(name_of(dtype)), [&](const Context& context) {
      gemm(square.t(), square.t(), result.t(), {}, context);
      gemm(square.t(), square, result, {}, context);
      matmul(a, a.t(), c, {}, context);
      matmul(square, a.view().slice(2, 0, 8), c.view().slice(2, 0, 8), {}, context);
      grouped_gemm(group, context);
      ragged_matmul(square, offsets, a, result, {}, context);
    });
  }
}

TEST(Memory, WarmAttentionAllocatesNothing) {
  const Tensor tokens = random_tensor(DType::f32, {2, 300, 32}, 1);
  Tensor out(DType::f32, {2, 300, 32});
  KeyValueCache cache(2, 32, 300, Storage::f16);
  cache.append(tokens, tokens);
  const ConstView on_the_last_page = tokens.view().slice(1, 260, 300);
  expect_no_allocation_once_warm("attention", [&](const Context& context) {
    attention(tokens, tokens, tokens, out, {.causal = true}, context);
    cache.truncate(260);
    cache.append(on_the_last_page, on_the_last_page, context);
    attention(tokens.view().slice(1, 0, 1), cache, out.view().slice(1, 0, 1), {}, context);
  });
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
