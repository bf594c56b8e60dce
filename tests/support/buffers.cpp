#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "core/convert.hpp"
#include "core/dtypes.hpp"
#include "core/shapes.hpp"
#include "core/text.hpp"
#include "support/support.hpp"

void oarlock::PrintTo(const Dims& dims, std::ostream* out) { *out << to_text(dims); }

namespace oarlock::test {
namespace {

constexpr unsigned char gap_marker = 0xFF;  // A NaN in every float type.

/// Calls `visit(position, byte offset)` for each element, with none of the library's loop logic.
template <class Visitor>
void for_each_element(const ConstView& view, Visitor visit) {
  Dims index = view.shape();
  for (int axis = 0; axis < view.rank(); ++axis) index[axis] = 0;
  for (Index position = 0; position < view.size(); ++position) {
    Index offset = 0;
    for (int axis = 0; axis < view.rank(); ++axis) offset += index[axis] * view.strides()[axis];
    visit(static_cast<std::size_t>(position), offset * bytes_of(view.dtype()));
    for (int axis = view.rank() - 1; axis >= 0 && ++index[axis] == view.shape()[axis]; --axis)
      index[axis] = 0;
  }
}

}  // namespace

Values values_of(const ConstView& view) {
  Values values(static_cast<std::size_t>(view.size()));
  const ConvertRun read = converter(view.dtype(), DType::f64);
  for_each_element(view, [&](std::size_t position, Index offset) {
    read(advance(view.data(), offset), 0, &values[position], 0, 1);
  });
  return values;
}

void assign(const View& view, const Values& values) {
  ASSERT_TRUE(values.size() == 1 || std::ssize(values) == view.size());
  const ConvertRun write = converter(DType::f64, view.dtype());
  for_each_element(view, [&](std::size_t position, Index offset) {
    write(&values[values.size() == 1 ? 0 : position], 0, advance(view.data(), offset), 0, 1);
  });
}

Tensor tensor_of(DType dtype, const Dims& shape, const Values& values) {
  Tensor tensor(dtype, shape);
  assign(tensor, values);
  return tensor;
}

Values random_values(std::int64_t count, unsigned seed) {
  std::mt19937_64 random(seed);
  Values values(static_cast<std::size_t>(count));
  for (double& value : values) value = static_cast<double>(random() >> 11) * 0x1p-52 - 1;
  return values;
}

Values random_integers(std::int64_t count, unsigned seed, int low, int high) {
  Values values = random_values(count, seed);
  for (double& value : values) value = low + std::floor((value + 1) / 2 * (high - low + 1));
  return values;
}

Tensor random_tensor(DType dtype, const Dims& shape, unsigned seed) {
  return tensor_of(dtype, shape, random_values(element_count(shape), seed));
}

::testing::AssertionResult same_bits(const ConstView& a, const ConstView& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) {
    return ::testing::AssertionFailure()
           << text("{} {} against {} {}", a.dtype(), a.shape(), b.dtype(), b.shape());
  }
  const auto parts_of = [](const ConstView& view) {
    if (!is_complex(view.dtype())) return values_of(view);
    const Tensor packed = Tensor::copy_of(view);
    return values_of(
        {packed.data(), view.dtype() == DType::c64 ? DType::f32 : DType::f64, {2 * view.size()}});
  };
  const Values left = parts_of(a);
  const Values right = parts_of(b);
  for (std::size_t i = 0; i < left.size(); ++i) {
    const bool equal = left[i] == right[i] && std::signbit(left[i]) == std::signbit(right[i]);
    if (!equal && !(std::isnan(left[i]) && std::isnan(right[i]))) {
      return ::testing::AssertionFailure()
             << text("element {} of {}: {:a} against {:a}", i, a.shape(), left[i], right[i]);
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult holds(const ConstView& view, const Values& expected, double tolerance) {
  const Values actual = values_of(view);
  if (expected.size() != 1 && expected.size() != actual.size()) {
    return ::testing::AssertionFailure() << text("{} elements, not {}", actual.size(), expected.size());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[expected.size() == 1 ? 0 : i];
    if (actual[i] == wanted || std::abs(actual[i] - wanted) <= tolerance) continue;
    if (std::isnan(actual[i]) && std::isnan(wanted)) continue;
    return ::testing::AssertionFailure()
           << text("element {} of {} is {}, not {}", i, view.shape(), actual[i], wanted);
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult refuses(ErrorCode code, std::string_view words,
                                   const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    if (error.code() == code && std::string_view(error.what()).find(words) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure()
           << "threw code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "threw nothing";
}

::testing::AssertionResult succeeds_in_child(const std::function<bool()>& body, int seconds) {
  constexpr int success = 42;  // Not 0, which a library that ends the process may exit with.
  const pid_t child = fork();
  if (child == 0) {
    alarm(static_cast<unsigned>(seconds));
    _exit([&]() noexcept { return body(); }() ? success : 1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFEXITED(status) && WEXITSTATUS(status) == success) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the child's wait status is " << status;
}

GuardedArray::GuardedArray(DType dtype, const Dims& shape, Side side) {
  const Index page = sysconf(_SC_PAGESIZE);
  const Index bytes = element_count(shape) * bytes_of(dtype);
  const Index usable = round_up(bytes, page);
  mapped_bytes_ = static_cast<std::size_t>(usable + 2 * page);
  // qemu's masked loads read the lanes that are masked off too, unlike a CPU's.
  const int guard = std::getenv("OARLOCK_TEST_EMULATOR") == nullptr ? PROT_NONE : PROT_READ;
  mapping_ = mmap(nullptr, mapped_bytes_, guard, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(advance(mapping_, page), static_cast<std::size_t>(usable), PROT_READ | PROT_WRITE);
  view_ = View(advance(mapping_, page + (side == guard_after ? usable - bytes : 0)), dtype, shape);
}

GuardedArray::~GuardedArray() { munmap(mapping_, mapped_bytes_); }

ScatteredArray::ScatteredArray(DType dtype, const Dims& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<int> inner_first(static_cast<std::size_t>(shape.size()));
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (random() % 2 == 0) std::shuffle(inner_first.begin(), inner_first.end(), random);

  Dims strides = shape;
  Index step = random() % 4 == 0 ? 2 : 1;
  Index origin = 0;
  for (const int axis : inner_first) {
    const Index length = std::max<Index>(shape[axis], 1);
    const bool reversed = random() % 6 == 0;
    strides[axis] = reversed ? -step : step;
    if (reversed) origin += (length - 1) * step;
    step = step * length + (random() % 2 == 0 ? 0 : 3);
  }
  memory_ = Tensor(dtype, {step});
  std::memset(memory_.data(), gap_marker, static_cast<std::size_t>(step) * size_of(dtype));
  view_ = View(advance(memory_.data(), origin * bytes_of(dtype)), dtype, shape, strides);
}

bool ScatteredArray::gaps_are_untouched() const {
  const auto* start = static_cast<const unsigned char*>(memory_.data());
  std::vector<unsigned char> bytes(start, start + memory_.size() * bytes_of(memory_.dtype()));
  const Index origin = static_cast<const unsigned char*>(view_.data()) - start;
  for_each_element(view_, [&](std::size_t, Index offset) {
    std::fill_n(bytes.begin() + origin + offset, size_of(view_.dtype()), gap_marker);
  });
  return std::ranges::all_of(bytes, [](unsigned char byte) { return byte == gap_marker; });
}

}  // namespace oarlock::test
