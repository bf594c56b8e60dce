#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <vector>

#include "crew.hpp"
#include "oarlock/context.hpp"
#include "oarlock/tensor.hpp"
#include "tensors.hpp"

namespace oarlock::ggml {

inline const Context& one_thread() {
  static const Context context({.backend = "native", .threads = 1});
  return context;
}

/// The threads that a piece of work may use, and memory for it.
class Worker {
 public:
  explicit Worker(Context threads) : context(std::move(threads)) {}

  /// Valid until the next call.
  float* floats(Index count) {
    if (memory_.size() < count) memory_ = Tensor(DType::f32, {count + count / 4});
    return memory_.data<float>();
  }

  Context context;

 private:
  Tensor memory_{DType::f32, {0}};
};

/// All the threads as one worker, or each as a worker of its own.
class Workspace : public Worker {
 public:
  explicit Workspace(const std::shared_ptr<Crew>& crew)
      : Worker(Context({.backend = "native", .executor = crew})), crew_(*crew) {
    for (int member = 0; member < crew_.concurrency(); ++member) members_.emplace_back(one_thread());
  }

  /// Calls `work(item, worker)` for each item: one thread to an item if that keeps them all busy, and
  /// otherwise all the threads on one item after another.
  template <class Work>
  void share(Index items, const Work& work) {
    if (items >= std::ssize(members_) && members_.size() > 1) return deal(items, work);
    for (Index item = 0; item < items; ++item) work(item, *this);
  }

  /// One thread to an item, however few they are.
  template <class Work>
  void deal(Index items, const Work& work) {
    std::atomic<Index> next = 0;
    std::atomic_flag has_failed;
    std::exception_ptr failure;
    auto take_items = [&](int member) {
      try {
        for (Index item = next++; item < items; item = next++) work(item, members_[member]);
      } catch (...) {
        next = items;
        if (!has_failed.test_and_set()) failure = std::current_exception();
      }
    };
    crew_.run(
        static_cast<int>(std::clamp<Index>(items, 1, std::ssize(members_))),
        [](void* erased, int member) { (*static_cast<decltype(take_items)*>(erased))(member); }, &take_items);
    if (failure) std::rethrow_exception(failure);
  }

  /// Calls `work(row, matrix, batch, worker)` for each row of a tensor, on as many threads as they are worth.
  template <class Work>
  void for_each_row(const Node& tensor, const Work& work) {
    constexpr Index elements_per_item = 32768;
    const Index rows = ggml_nrows(&tensor), height = elements_per_item / tensor.ne[0] + 1;
    deal((rows + height - 1) / height, [&](Index item, Worker& worker) {
      for (Index row = item * height; row < std::min(rows, (item + 1) * height); ++row) {
        const Index matrix = row / tensor.ne[1];
        work(row % tensor.ne[1], matrix % tensor.ne[2], matrix / tensor.ne[2], worker);
      }
    });
  }

 private:
  Crew& crew_;
  std::vector<Worker> members_;
};

}  // namespace oarlock::ggml
