#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "oarlock/dtype.hpp"
#include "oarlock/export.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

template <class Base>
class Held;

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
  template <class Base>
  friend class Held;

  std::shared_ptr<void> memory_;
  View view_;
};

/// A `View` or `ConstView` in an options struct. Made from a temporary `Tensor`, it keeps the elements alive.
template <class Base>
class Held : public Base {
 public:
  using Base::Base;
  constexpr Held() noexcept = default;
  template <std::convertible_to<const Base&> Source>
  requires(!std::same_as<std::remove_cvref_t<Source>, Held>) constexpr Held(Source&& source)
      : Base(as_base(source)) {
    if constexpr (std::same_as<std::remove_const_t<Source>, Tensor>) share_ = new Share(source.memory_);
  }
  constexpr Held(const Held& other)
      : Base(as_base(other)), share_(other.share_ ? new Share(*other.share_) : nullptr) {}
  constexpr Held(Held&& other) noexcept
      : Base(as_base(other)), share_(std::exchange(other.share_, nullptr)) {}
  constexpr Held& operator=(Held other) noexcept {
    Base::operator=(other);
    std::swap(share_, other.share_);
    return *this;
  }
  constexpr ~Held() { delete share_; }

 private:
  using Share = std::shared_ptr<void>;

  static constexpr Base as_base(const Base& view) noexcept { return view; }

  Share* share_ = nullptr;  // Behind a plain pointer, so that options can still be constexpr.
};

}  // namespace oarlock
