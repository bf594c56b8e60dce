#include "kernels/rows/along_rows.hpp"

#include "kernels/power.hpp"
#include "kernels/rows/lane_sums.hpp"
#include "kernels/rows/rotation.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T>
using Limits = std::numeric_limits<T>;

template <class T>
T largest_in(const T* x, Index count) {
  return largest_of(x, count, [](Vec<T> value) OARLOCK_INLINE_LAMBDA { return value; });
}

template <class T, class Centred>
HWY_INLINE double sum_of_squares(Index count, const Centred& centred) {
  return sum_of<T>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    const Vec<T> value = centred(i, some);
    return value * value;
  });
}

/// Normalises x times `factor`. Unless it `must`, it declines a row whose squares overflow or underflow.
template <class T>
bool normalise_scaled(const Norm& norm, const T* x, T* y, T factor, bool must) {
  const Index length = norm.count;
  const auto count = static_cast<double>(length);
  const auto* weight = static_cast<const T*>(norm.weight);
  const auto* bias = static_cast<const T*>(norm.bias);
  const auto write = [&](const auto& deviation, double squares) OARLOCK_INLINE_LAMBDA {
    const double spread = squares / count + norm.eps * factor * factor;
    if (!must && !(spread >= Limits<T>::min() / Limits<T>::epsilon() && spread <= Limits<T>::max()))
      return false;
    // A huge constant row is left with a spread whose root has no finite inverse.
    const Vec<T> inverse =
        splat(spread == 0 ? T{0} : static_cast<T>(std::min<double>(1 / std::sqrt(spread), Limits<T>::max())));
    for_each_lanes<T>(length, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
      // The next row most likely follows this one, and its sums would have nothing to do while they waited.
      prefetch_to_l1(advance(x + i, length * Index{sizeof(T)}));
      Vec<T> value = deviation(i, some) * inverse;
      if (weight != nullptr) value = value * some.load(weight + i);
      some.store(bias != nullptr ? value + some.load(bias + i) : value, y + i);
    });
    return true;
  };

  Vec<T> shift = splat(T{0});
  const auto centred = [&](Index i, const auto& some)
                           OARLOCK_INLINE_LAMBDA { return fma(some.load(x + i), splat(factor), shift); };
  const double mean = norm.subtracts_mean ? sum_of<T>(length, centred) / count : 0;
  if (norm.subtracts_mean) shift = splat(static_cast<T>(-mean));
  const double squares = sum_of_squares<T>(length, centred);
  if (!norm.subtracts_mean || squares > mean * mean * count) return write(centred, squares);

  // The mean outweighs the deviations, so its rounding error would pass for one. That error is their mean.
  const Vec<T> error = splat(static_cast<T>(sum_of<T>(length, centred) / count));
  const auto recentred = [&](Index i, const auto& some)
                             OARLOCK_INLINE_LAMBDA { return centred(i, some) - error; };
  return write(recentred, sum_of_squares<T>(length, recentred));
}

template <class T>
void normalise(const Norm& norm, const void* input, void* output) {
  const auto* x = static_cast<const T*>(input);
  auto* y = static_cast<T*>(output);
  if (normalise_scaled(norm, x, y, T{1}, false)) return;
  const T largest =
      largest_of(x, norm.count, [](Vec<T> value) OARLOCK_INLINE_LAMBDA { return hn::Abs(value); });
  if (!(largest <= Limits<T>::max()))
    return static_cast<void>(std::fill_n(y, norm.count, Limits<T>::quiet_NaN()));
  const int exponent = std::clamp(std::ilogb(largest), Limits<T>::min_exponent, -Limits<T>::min_exponent);
  normalise_scaled(norm, x, y, largest == 0 ? 1 : std::ldexp(T{1}, -exponent), true);
}

template <class T, bool TakesLog>
void softmax(const void* input, void* output, Index count) {
  const auto* x = static_cast<const T*>(input);
  auto* y = static_cast<T*>(output);
  const T largest = largest_in(x, count);
  if (!(std::abs(largest) <= Limits<T>::max())) {
    std::fill_n(y, count, largest < 0 ? (TakesLog ? largest : 0) : Limits<T>::quiet_NaN());
    return;
  }
  const double total = sum_of<T>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    const Vec<T> power = Math<T>::exp(some.load(x + i) - splat(largest));
    if (!TakesLog) some.store(power, y + i);
    return power;
  });
  const Vec<T> correction =
      TakesLog ? Power<T>::logarithm(splat(static_cast<T>(total))) : splat(static_cast<T>(1 / total));
  for_each_lanes<T>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    some.store(TakesLog ? some.load(x + i) - splat(largest) - correction : some.load(y + i) * correction,
               y + i);
  });
}

template <class T>
void sum(const void* x, void* y, Index count) {
  *static_cast<T*>(y) = static_cast<T>(sum_of<T>(count, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    return some.load(static_cast<const T*>(x) + i);
  }));
}

template <class T>
void max(const void* x, void* y, Index count) {
  *static_cast<T*>(y) = largest_in(static_cast<const T*>(x), count);
}

template <class T>
void argmax(const void* input, void* y, Index count) {
  const auto* x = static_cast<const T*>(input);
  const T largest = largest_in(x, count);
  Index i = 0;
  for (; i + lanes<T> <= count; i += lanes<T>) {
    const Vec<T> values = load(x + i);
    if (!hn::AllFalse(Tag<T>(), hn::Or(values == splat(largest), hn::IsNaN(values)))) break;
  }
  while (x[i] < largest || (std::isnan(largest) && !std::isnan(x[i]))) ++i;
  *static_cast<Index*>(y) = i;
}

template <class T>
constexpr AlongRowKernels along_rows_of() {
  return {normalise<T>, softmax<T, false>, softmax<T, true>, sum<T>,
          max<T>,       argmax<T>,         find_angles<T>,   rotate<T>};
}

}  // namespace

constinit const AlongRowTable along_row_table{along_rows_of<float>(), along_rows_of<double>()};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
