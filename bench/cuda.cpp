// The CUDA place beside direct calls to CUDA, on device 0. cuda_pytorch.py times the same cases in PyTorch.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <oarlock/oarlock.hpp>
#include <random>
#include <string>

namespace {

using namespace oarlock;
using Index = std::int64_t;
using Work = std::function<void()>;

/// By the host's clock, so that the cost of queueing counts.
double microseconds_for(const Work& work) {
  constexpr int calls = 50;
  work();
  cuda::synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work();
  cuda::synchronize();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// The two take turns, and the median of each counts.
void compare(const std::string& label, const Work& ours, const Work& direct = {}) {
  std::array<double, 7> our_times{}, direct_times{};
  for (std::size_t turn = 0; turn < our_times.size(); ++turn) {
    our_times[turn] = microseconds_for(ours);
    if (direct) direct_times[turn] = microseconds_for(direct);
  }
  std::ranges::sort(our_times);
  std::ranges::sort(direct_times);
  std::printf("| %s | %.1f |", label.c_str(), our_times[3]);
  if (direct) std::printf(" %.1f | %.2f |", direct_times[3], direct_times[3] / our_times[3]);
  std::puts("");
}

Tensor random_on_device(DType dtype, const Dims& shape) {
  Tensor host(DType::f32, shape), result(dtype, shape, Place::cuda());
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::generate_n(host.data<float>(), host.size(), [&] { return uniform(random); });
  copy(transfer(host, Place::cuda()), result);
  return result;
}

void products(cublasHandle_t handle, DType dtype, cudaDataType type) {
  for (const auto& size :
       {std::array{16, 16, 16}, {128, 128, 128}, {16, 3072, 768}, {1024, 1024, 1024}, {4096, 4096, 4096}}) {
    const int m = size[0], n = size[1], k = size[2];
    const Tensor a = random_on_device(dtype, {m, k}), b = random_on_device(dtype, {n, k});
    Tensor c(dtype, {m, n}, Place::cuda()), expected(dtype, {m, n}, Place::cuda());
    const ConstView b_turned = b.t();
    const float one = 1, zero = 0;
    const auto direct = [&] {
      cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, b.data(), type, k, a.data(), type, k,
                   &zero, expected.data(), type, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    };
    const std::string shape = std::string(name_of(dtype)) + ' ' + std::to_string(m) + 'x' +
                              std::to_string(n) + 'x' + std::to_string(k);
    compare(
        "gemm " + shape, [&] { gemm(a, b_turned, c); }, direct);
    if (dtype != DType::f32) continue;
    const PackedWeight weight = pack(b);
    compare(
        "linear " + shape, [&] { linear(a, weight, c); }, direct);
    sub(c, expected, c);
    if (!(asum(c) < 1e-4 * asum(expected))) throw std::runtime_error("linear " + shape + " is wrong");
  }
}

/// Each is set against a plain copy that moves as many bytes.
void elementwise() {
  constexpr Index count = Index{1} << 27;
  const Tensor a = random_on_device(DType::f32, {count}), b = a.clone();
  Tensor y = a.clone(), spare(DType::f32, {3 * count}, Place::cuda());
  const auto copying = [&](int arrays) {
    return [&, half = arrays * count / 2] {
      cudaMemcpyAsync(spare.data<float>() + half, spare.data(), half * sizeof(float),
                      cudaMemcpyDeviceToDevice);
    };
  };
  compare(
      "fill f32 2^27", [&] { fill(1, y); }, copying(1));
  compare(
      "add f32 2^27", [&] { add(a, b, y); }, copying(3));
  compare(
      "axpy f32 2^27", [&] { axpy(0.5, a, y); }, copying(3));
  compare(
      "exp f32 2^27", [&] { exp(a, y); }, copying(2));
  compare(
      "gelu f32 2^27", [&] { activate(Activation::gelu, a, y); }, copying(2));
}

void merges() {
  constexpr Index count = 1'000'000, height = 1'000'000;
  std::vector<Index> ids(count);
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> uniform(0, std::log(static_cast<double>(height)));
  for (Index& id : ids) id = static_cast<Index>(std::exp(uniform(random))) * 2654435761 % height;
  const Tensor rows = transfer(view(ids), Place::cuda());
  for (const int width : {16, 128}) {
    const Tensor values = random_on_device(DType::f32, {count, width});
    compare("merge 10^6 ids, width " + std::to_string(width), [&] { merge({height, rows, values}); });
  }
}

}  // namespace

int main() try {
  std::printf("%s\n\n| case | oarlock, µs | direct, µs | ratio |\n|---|--:|--:|--:|\n",
              cuda::devices()[0].name.c_str());
  cublasHandle_t handle = nullptr;
  if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) throw std::runtime_error("cublasCreate failed");
  products(handle, DType::f32, CUDA_R_32F);
  products(handle, DType::bf16, CUDA_R_16BF);
  elementwise();
  merges();
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_cuda: %s\n", error.what());
  return 1;
}
