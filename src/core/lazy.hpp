#pragma once

#include <atomic>
#include <memory>

namespace oarlock {

/// A process-wide value that is made on first use and never destroyed. A function's static would hold a lock
/// while it is made, and a fork at that moment would hang the child. Here racing threads each make one, and
/// all but the first discard theirs.
template <class T>
class Lazy {
 public:
  /// `make` returns a `std::unique_ptr<T>`.
  template <class Make>
  T& get(Make&& make) {
    if (T* value = value_.load(std::memory_order_acquire)) [[likely]]
      return *value;
    return publish(make);
  }

  /// Lets go of the value without destroying it, for the child of a fork.
  T* abandon() { return value_.exchange(nullptr); }

 private:
  template <class Make>
  [[gnu::cold, gnu::noinline]] T& publish(Make& make) {
    std::unique_ptr<T> made = make();
    T* first = nullptr;
    return value_.compare_exchange_strong(first, made.get()) ? *made.release() : *first;
  }

  std::atomic<T*> value_ = nullptr;
};

}  // namespace oarlock
