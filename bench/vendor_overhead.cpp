// What a call through a back end adds to calling the same routine directly, on one thread.
// Usage: vendor_overhead BACKEND...

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <oarlock/oarlock.hpp>

namespace {

template <class Work>
double nanoseconds_for(const Work& work) {
  constexpr int calls = 200;
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// The two take turns, and the best turn of each counts.
template <class Direct, class Through>
void compare(const char* backend, const char* label, const Direct& direct, const Through& through) {
  double direct_time = 1e9;
  double through_time = 1e9;
  for (int turn = 0; turn < 1000; ++turn) {
    direct_time = std::min(direct_time, nanoseconds_for(direct));
    through_time = std::min(through_time, nanoseconds_for(through));
  }
  std::printf("| %s | %s | %.0f | %.0f | %.0f |\n", backend, label, direct_time, through_time,
              through_time - direct_time);
}

}  // namespace

int main(int count, char** arguments) {
  using namespace oarlock;
  alignas(64) static std::array<std::array<float, 64>, 3> memory{};
  const float* a = memory[0].data();
  const float* b = memory[1].data();
  float* c = memory[2].data();
  std::puts("| back end | call | direct, ns | through, ns | added |\n|---|---|--:|--:|--:|");
  for (int index = 1; index < count; ++index) {
    const char* name = arguments[index];
    const Context context({.backend = name, .threads = 1});
    void* library = dlopen(backend_info(name).path.c_str(), RTLD_NOW);
    const auto call = [](void* routine, const auto*... pointers) {
      reinterpret_cast<void (*)(decltype(pointers)...)>(routine)(pointers...);
    };
    // Wide integers that fit in 32 bits suit either kind of library.
    const std::int64_t one = 1, order = 8, length = 16;
    const float alpha = 1, beta = 0;
    const ConstView left = view(a, {order, order}), right = view(b, {order, order}), x = view(a, {length}),
                    column = view(b, {order});
    const View product = view(c, {order, order}), y = view(c, {length}), result = view(c, {order});

    compare(
        name, "gemm 8³",
        [&, routine = dlsym(library, "sgemm_")] {
          call(routine, "N", "N", &order, &order, &order, &alpha, b, &order, a, &order, &beta, c, &order);
        },
        [&] { gemm(left, right, product, {}, context); });
    compare(
        name, "gemv 8²",
        [&, routine = dlsym(library, "sgemv_")] {
          call(routine, "T", &order, &order, &alpha, a, &order, b, &one, &beta, c, &one);
        },
        [&] { gemv(left, column, result, {}, context); });
    compare(
        name, "axpy 16",
        [&, routine = dlsym(library, "saxpy_")] { call(routine, &length, &alpha, a, &one, c, &one); },
        [&] { axpy(1, x, y, context); });
    compare(
        name, "dot 16", [&, routine = dlsym(library, "sdot_")] { call(routine, &length, a, &one, c, &one); },
        [&] { dot(x, y, context); });
  }
}
