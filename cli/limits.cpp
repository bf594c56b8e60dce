#include "limits.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "oarlock/tensor.hpp"

namespace oarlock::cli {
namespace {

constexpr int chains = 12;  // Enough independent sums to hide an FMA's latency.
constexpr std::int64_t rounds = 20000;
constexpr int streams = 8;  // One stream alone leaves memory's prefetchers idle.
constexpr std::int64_t line = 64;

using Vector128 = float __attribute__((vector_size(16)));
using Vector256 = float __attribute__((vector_size(32)));
using Vector512 = float __attribute__((vector_size(64)));

template <class Vector>
struct Loops {
  static constexpr int bytes = sizeof(Vector);

  [[gnu::always_inline]] static float multiply_add(float seed) {
    Vector sums[chains];
#pragma GCC unroll 12
    for (int chain = 0; chain < chains; ++chain) sums[chain] = Vector{} + (seed + static_cast<float>(chain));
    for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * seed + seed;
    }
    return total(sums);
  }

  [[gnu::always_inline]] static float read(const float* data, std::int64_t stream_bytes) {
    const auto* vectors = reinterpret_cast<const Vector*>(data);
    const std::int64_t length = stream_bytes / bytes;
    Vector sums[streams] = {};
    for (std::int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 8
      for (int stream = 0; stream < streams; ++stream) sums[stream] += vectors[stream * length + i];
    }
    return total(sums);
  }

  template <int Count>
  [[gnu::always_inline]] static float total(const Vector (&sums)[Count]) {
    Vector all{};
#pragma GCC unroll 12
    for (const Vector& sum : sums) all += sum;
    float result = 0;
    for (int lane = 0; lane < bytes / 4; ++lane) result += all[lane];
    return result;
  }
};

struct Kernels {
  int lanes;
  float (*multiply_add)(float);
  float (*read)(const float*, std::int64_t);
};

#if defined(__x86_64__)
[[gnu::target("avx512f")]] float multiply_add_512(float seed) { return Loops<Vector512>::multiply_add(seed); }
[[gnu::target("avx512f")]] float read_512(const float* data, std::int64_t bytes) {
  return Loops<Vector512>::read(data, bytes);
}
[[gnu::target("avx2,fma")]] float multiply_add_256(float seed) {
  return Loops<Vector256>::multiply_add(seed);
}
[[gnu::target("avx2,fma")]] float read_256(const float* data, std::int64_t bytes) {
  return Loops<Vector256>::read(data, bytes);
}
#endif
float multiply_add_128(float seed) { return Loops<Vector128>::multiply_add(seed); }
float read_128(const float* data, std::int64_t bytes) { return Loops<Vector128>::read(data, bytes); }

Kernels kernels_for([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::avx512) return {16, multiply_add_512, read_512};
  if (isa == Isa::avx2) return {8, multiply_add_256, read_256};
#endif
  return {4, multiply_add_128, read_128};
}

/// Calls a second, over all threads together. Each thread's first call, and the first few milliseconds in
/// which the clock speed settles, do not count.
double total_rate(int threads, const std::function<float(int)>& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> rates(static_cast<std::size_t>(threads));
  std::atomic<int> ready = 0;
  const auto measure = [&](int thread) {
    [[maybe_unused]] volatile float kept = call(thread);
    for (++ready; ready < threads;) kept = call(thread);
    for (const auto length : {std::chrono::milliseconds(3), std::chrono::milliseconds(10)}) {
      const auto start = Clock::now();
      double calls = 0;
      for (; Clock::now() - start < length; ++calls) kept = call(thread);
      rates[static_cast<std::size_t>(thread)] =
          calls / std::chrono::duration<double>(Clock::now() - start).count();
    }
  };
  {
    std::vector<std::jthread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(measure, thread);
    measure(0);
  }
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

}  // namespace

double measure_peak_flops(Isa isa, int threads) {
  const Kernels kernels = kernels_for(isa);
  return total_rate(threads, [&](int) { return kernels.multiply_add(0.5F); }) * 2 * kernels.lanes * chains *
         rounds;
}

double measure_read_bandwidth(Isa isa, int threads, std::int64_t bytes) {
  const Kernels kernels = kernels_for(isa);
  const std::int64_t stream_bytes = (bytes / threads / streams / line | 1) * line;
  const std::int64_t share = stream_bytes * streams;
  const std::int64_t repeats = std::max<std::int64_t>((1 << 20) / share, 1);  // Outweighs reading the clock.
  const Tensor buffer = Tensor::zeros(DType::f32, {threads, share / 4});
  const double rate = total_rate(threads, [&](int thread) {
    const float* volatile data = buffer.data<float>() + thread * share / 4;
    float sum = 0;
    for (std::int64_t repeat = 0; repeat < repeats; ++repeat) sum += kernels.read(data, stream_bytes);
    return sum;
  });
  return rate * static_cast<double>(share * repeats);
}

}  // namespace oarlock::cli
