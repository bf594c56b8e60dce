#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "oarlock/dtype.hpp"
#include "oarlock/export.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// Owns row-major elements aligned to 64 bytes, and converts to a view. It moves, and copies only by `clone`.
class OARLOCK_API Tensor {
 public:
  Tensor() noexcept = default;
  /// The elements are not initialised.
  Tensor(DType dtype, const Dims& shape, Place place = {});
  Tensor(Tensor&& other) noexcept
      : memory_(std::move(other.memory_)), view_(std::exchange(other.view_, {})) {}
  Tensor& operator=(Tensor&& other) noexcept {
    memory_ = std::move(other.memory_);
    view_ = std::exchange(other.view_, {});
    return *this;
  }

  static Tensor zeros(DType dtype, const Dims& shape, Place place = {});
  /// A row-major copy of any view, in the same place.
  static Tensor copy_of(const ConstView& source);
  Tensor clone() const { return copy_of(view_); }

  const View& view() noexcept { return view_; }
  const ConstView& view() const noexcept { return view_; }
  operator const View&() noexcept { return view_; }
  operator const ConstView&() const noexcept { return view_; }
  View t() { return view_.t(); }
  ConstView t() const { return view().t(); }

  void* data() noexcept { return view_.data(); }
  const void* data() const noexcept { return view_.data(); }
  template <Element T>
  T* data() {
    return view_.data<T>();
  }
  template <Element T>
  const T* data() const {
    return view_.data<T>();
  }
  DType dtype() const noexcept { return view_.dtype(); }
  Place place() const noexcept { return view_.place(); }
  int rank() const noexcept { return view_.rank(); }
  const Dims& shape() const noexcept { return view_.shape(); }
  std::int64_t shape(int axis) const { return view_.shape(axis); }
  std::int64_t size() const noexcept { return view_.size(); }

 private:
  std::shared_ptr<void> memory_;
  View view_;
};

}  // namespace oarlock
