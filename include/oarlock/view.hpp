#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>

#include "oarlock/dtype.hpp"
#include "oarlock/export.hpp"

namespace oarlock {

inline constexpr int max_rank = 8;

/// Where memory lives.
struct Place {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  std::uint8_t device = 0;

  static constexpr Place cpu() noexcept { return {}; }
  OARLOCK_API static Place cuda(int device = 0);
  constexpr bool is_cpu() const noexcept { return kind == Kind::cpu; }
  friend constexpr bool operator==(Place, Place) = default;
};

/// A shape or its strides: up to `max_rank` numbers, held in place.
class OARLOCK_API Dims {
 public:
  constexpr Dims() noexcept = default;
  template <std::integral... Ints>
  constexpr Dims(Ints... values) noexcept
      : values_{static_cast<std::int64_t>(values)...}, size_(sizeof...(Ints)) {
    static_assert(sizeof...(Ints) <= max_rank);
  }
  explicit Dims(std::span<const std::int64_t> values);

  constexpr int size() const noexcept { return size_; }
  constexpr std::int64_t& operator[](int axis) noexcept { return values_[static_cast<std::size_t>(axis)]; }
  constexpr std::int64_t operator[](int axis) const noexcept {
    return values_[static_cast<std::size_t>(axis)];
  }
  constexpr const std::int64_t* begin() const noexcept { return values_.data(); }
  constexpr const std::int64_t* end() const noexcept { return values_.data() + size_; }
  void push_back(std::int64_t value);

  friend constexpr bool operator==(const Dims& a, const Dims& b) noexcept {
    bool same = a.size_ == b.size_;
    for (int axis = 0; same && axis < a.size_; ++axis) same = a[axis] == b[axis];
    return same;
  }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

namespace detail {
struct ViewAccess;
}

/// A read-only window on memory that someone else owns. Strides count elements and may be zero or negative.
/// Making one checks it: sizes are not negative, nothing overflows, and the pointer is aligned to its type
/// and is null only if there are no elements. Methods count a negative axis from the end.
class OARLOCK_API ConstView {
 public:
  /// Stands for an operand that is not given, such as an optional bias.
  constexpr ConstView() noexcept = default;
  /// Row-major with no gaps.
  ConstView(const void* data, DType dtype, const Dims& shape, Place place = {});
  ConstView(const void* data, DType dtype, const Dims& shape, const Dims& strides, Place place = {});

  /// False only for a default-constructed view.
  explicit operator bool() const noexcept { return given_; }

  const void* data() const noexcept { return data_; }
  /// Throws unless `T` is the element type.
  template <Element T>
  const T* data() const {
    return static_cast<const T*>(checked_data(dtype_of<T>));
  }
  DType dtype() const noexcept { return dtype_; }
  Place place() const noexcept { return place_; }
  int rank() const noexcept { return shape_.size(); }
  const Dims& shape() const noexcept { return shape_; }
  const Dims& strides() const noexcept { return strides_; }
  std::int64_t shape(int axis) const { return shape_[checked_axis(axis)]; }
  std::int64_t stride(int axis) const { return strides_[checked_axis(axis)]; }
  /// The number of elements.
  std::int64_t size() const noexcept { return size_; }
  /// Row-major with no gaps.
  bool is_contiguous() const noexcept { return contiguous_; }

  /// Swaps the last two axes.
  ConstView t() const { return swap_axes(-2, -1); }
  ConstView swap_axes(int first, int second) const;
  /// Keeps positions [begin, end) of an axis.
  ConstView slice(int axis, std::int64_t begin, std::int64_t end) const;
  /// Keeps one position of an axis, and drops the axis.
  ConstView select(int axis, std::int64_t index) const;
  /// The same elements in the same order. Throws if that would take a copy.
  ConstView reshape(const Dims& shape) const;
  /// Repeats elements by NumPy's rules, through strides of zero.
  ConstView broadcast_to(const Dims& shape) const;

 private:
  friend struct detail::ViewAccess;

  void measure();
  const void* checked_data(DType wanted) const;
  [[noreturn]] void throw_bad_axis(int axis) const;
  int checked_axis(int axis) const {
    if (axis < -rank() || axis >= rank()) throw_bad_axis(axis);
    return axis < 0 ? axis + rank() : axis;
  }

  const void* data_ = nullptr;
  std::int64_t size_ = 0;
  // The bytes that the elements span, kept so that each call can rule out overlap with two comparisons.
  std::uintptr_t first_byte_ = 0;
  std::uintptr_t end_byte_ = 0;
  DType dtype_ = DType::f32;
  Place place_;
  bool contiguous_ = true;
  bool given_ = false;
  Dims shape_;
  Dims strides_;
};

/// A window through which elements may be written. Like `std::span`, a const `View` still writes.
class View : public ConstView {
 public:
  constexpr View() noexcept = default;
  View(void* data, DType dtype, const Dims& shape, Place place = {}) : ConstView(data, dtype, shape, place) {}
  View(void* data, DType dtype, const Dims& shape, const Dims& strides, Place place = {})
      : ConstView(data, dtype, shape, strides, place) {}

  void* data() const noexcept { return const_cast<void*>(ConstView::data()); }
  template <Element T>
  T* data() const {
    return const_cast<T*>(ConstView::data<T>());
  }

  View t() const { return View(ConstView::t()); }
  View swap_axes(int first, int second) const { return View(ConstView::swap_axes(first, second)); }
  View slice(int axis, std::int64_t begin, std::int64_t end) const {
    return View(ConstView::slice(axis, begin, end));
  }
  View select(int axis, std::int64_t index) const { return View(ConstView::select(axis, index)); }
  View reshape(const Dims& shape) const { return View(ConstView::reshape(shape)); }

 private:
  explicit View(const ConstView& writable) noexcept : ConstView(writable) {}
};

namespace detail {

template <class T>
using ViewOf = std::conditional_t<std::is_const_v<T>, ConstView, View>;

template <class Range>
concept Buffer = std::ranges::borrowed_range<Range> && requires(Range range) {
  range.data();
  range.size();
};

OARLOCK_API void check_fits(const ConstView& view, std::size_t available_elements);

}  // namespace detail

/// A `View` of a pointer, or a `ConstView` of a pointer to const.
template <Element T>
detail::ViewOf<T> view(T* data, const Dims& shape, Place place = {}) {
  return {data, dtype_of<T>, shape, place};
}

template <Element T>
detail::ViewOf<T> view(T* data, const Dims& shape, const Dims& strides, Place place = {}) {
  return {data, dtype_of<T>, shape, strides, place};
}

/// A view of a `std::span`, `std::vector` or `std::array`. Throws if the shape reaches outside it.
template <detail::Buffer Range>
auto view(Range&& buffer, const Dims& shape) {
  auto result = view(buffer.data(), shape);
  detail::check_fits(result, buffer.size());
  return result;
}

template <detail::Buffer Range>
auto view(Range&& buffer, const Dims& shape, const Dims& strides) {
  auto result = view(buffer.data(), shape, strides);
  detail::check_fits(result, buffer.size());
  return result;
}

/// The whole buffer as a vector.
template <detail::Buffer Range>
auto view(Range&& buffer) {
  return view(buffer.data(), Dims(buffer.size()));
}

}  // namespace oarlock
