// The calls that test_trace.py expects to find.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <oarlock/oarlock.hpp>

int main() try {
  using namespace oarlock;
  Tensor a(DType::f32, {2, 3});
  Tensor c(DType::f32, {2, 2});
  fill(1, a);
  gemm(a, a.t(), c, {.alpha = 2});
  gemm(a, a.t(), c, {.alpha = 2});
  gemm(a, a.t(), c, {.alpha = 2}, Context({.backend = "openblas"}));
  linear(a, pack(a), c);
  axpy(0.1, c, c);
  try {
    add(a, c, c);
  } catch (const Error&) {
    const std::array<double, 4> regular{2, 1, 1, 2};
    linalg::inv(view(regular, {2, 2}));
  }
  const std::array<std::int64_t, 2> ids{1, 1};
  average(std::array{SelectedRowsView{5, view(ids), a}});
  if (fork() == 0) exp(a, a);
  wait(nullptr);
} catch (const oarlock::Error& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
