// Runs the library on a host's OpenMP or oneTBB threads, so that it starts none of its own.

#include <omp.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <atomic>
#include <cstdio>
#include <memory>
#include <oarlock/oarlock.hpp>
#include <vector>

namespace {

std::atomic<int> tasks_run = 0;

class OpenMpExecutor final : public oarlock::Executor {
 public:
  int concurrency() const override { return omp_get_max_threads(); }

  void run(int count, Task task, void* argument) override {
    tasks_run += count;
#pragma omp parallel for
    for (int index = 0; index < count; ++index) task(argument, index);
  }
};

class TbbExecutor final : public oarlock::Executor {
 public:
  int concurrency() const override { return arena_.max_concurrency(); }

  void run(int count, Task task, void* argument) override {
    tasks_run += count;
    arena_.execute([=] { tbb::parallel_for(0, count, [=](int index) { task(argument, index); }); });
  }

 private:
  tbb::task_arena arena_{2};
};

bool squares_ones(const char* name, const std::shared_ptr<oarlock::Executor>& executor) {
  constexpr int order = 256;
  const std::vector<float> ones(std::size_t{order} * order, 1);
  std::vector<float> square(ones.size());
  const auto a = oarlock::view(ones, {order, order});

  tasks_run = 0;
  oarlock::gemm(a, a, oarlock::view(square, {order, order}), {}, oarlock::Context({.executor = executor}));
  std::printf("%s ran %d tasks\n", name, tasks_run.load());
  return tasks_run > 0 && square == std::vector<float>(ones.size(), order);
}

}  // namespace

int main() {
  omp_set_num_threads(2);
  const bool on_openmp = squares_ones("OpenMP", std::make_shared<OpenMpExecutor>());
  const bool on_tbb = squares_ones("oneTBB", std::make_shared<TbbExecutor>());
  return on_openmp && on_tbb ? 0 : 1;
}
