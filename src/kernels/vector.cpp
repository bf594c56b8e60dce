#include "kernels/vector.hpp"

#include <hwy/cache_control.h>

#include <limits>

#include "kernels/math.hpp"
#include "kernels/power.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// An output this large is written past the caches, which saves reading it first.
constexpr Index bytes_beyond_caches = Index{16} << 20;
constexpr Index page_bytes = 4096;

/// y = f(a, b), `Unroll` vectors at a time. No element is computed twice, since y may be an input.
template <int Unroll, class T, class Function>
HWY_INLINE void transform(const T* a, const T* b, T* y, Index count, const Function& f) {
  constexpr Index width = lanes<T>;
  Index done = 0;
  if constexpr (Unroll > 1 && width > 1) {
    // A store that straddles two cache lines costs double.
    const auto head = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(y) / sizeof(T) % width);
    if (count >= 16 * width && head != 0) {
      const FirstLanes<Tag<T>> first(head);
      first.store(f(first.load(a), first.load(b)), y);
      done = head;
    }
    const bool is_far = count * Index{sizeof(T)} >= bytes_beyond_caches;
    const bool streams = is_far && y != a && y != b;
    for (; done + Unroll * width <= count; done += Unroll * width) {
      Vec<T> results[Unroll];
      OARLOCK_UNROLL
      for (int v = 0; v < Unroll; ++v) results[v] = f(load(a + done + v * width), load(b + done + v * width));
      if (is_far) [[unlikely]] {
        // The hardware's prefetcher stops at the end of each page.
        for (Index ahead = 0; ahead < Unroll * width; ahead += cache_line / sizeof(T)) {
          prefetch_to_l2(advance(a + done + ahead, page_bytes));
          prefetch_to_l2(advance(b + done + ahead, page_bytes));
        }
      }
      if (streams) [[unlikely]] {
        OARLOCK_UNROLL
        for (int v = 0; v < Unroll; ++v) hn::Stream(results[v], Tag<T>(), y + done + v * width);
        continue;
      }
      OARLOCK_UNROLL
      for (int v = 0; v < Unroll; ++v) store(results[v], y + done + v * width);
    }
    if (streams) hwy::FlushStream();
  }
  for (; done + width <= count; done += width) store(f(load(a + done), load(b + done)), y + done);
  if (width > 1 && done < count) {
    const FirstLanes<Tag<T>> last(count - done);
    last.store(f(last.load(a + done), last.load(b + done)), y + done);
  }
}

template <int Unroll, class T, class Function>
HWY_INLINE void transform(const T* x, T* y, Index count, const Function& f) {
  transform<Unroll>(
      x, x, y, count, [&](Vec<T> value, Vec<T>) __attribute__((always_inline)) { return f(value); });
}

template <class T>
void raise(const T* x, T* y, Index count, T exponent) {
  using V = Vec<T>;
  if (exponent == 0) return transform<1>(x, y, count, [](V) { return splat<T>(1); });
  if (exponent == 1) return transform<1>(x, y, count, [](V value) { return value; });
  if (exponent == 2) return transform<1>(x, y, count, [](V value) { return value * value; });
  if (exponent == -1) return transform<1>(x, y, count, [](V value) { return splat<T>(1) / value; });
  if (exponent == T{0.5}) {
    // Unlike a square root, pow takes -0 to 0 and -∞ to ∞.
    return transform<1>(x, y, count, [](V value) {
      const V infinity = splat(std::numeric_limits<T>::infinity());
      return hn::IfThenElse(hn::Abs(value) == infinity, infinity, hn::Abs(hn::Sqrt(value)));
    });
  }
  transform<1>(x, y, count, Power<T>(exponent));
}

template <class T, Map Operation>
void map(const void* first, const void* second, void* result, Index count, double parameter) {
  using V = Vec<T>;
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(second);
  auto* y = static_cast<T*>(result);
  const V alpha = splat(static_cast<T>(parameter));
  if constexpr (Operation == Map::add) transform<4>(a, b, y, count, [](V p, V q) { return p + q; });
  if constexpr (Operation == Map::sub) transform<4>(a, b, y, count, [](V p, V q) { return p - q; });
  if constexpr (Operation == Map::mul) transform<4>(a, b, y, count, [](V p, V q) { return p * q; });
  if constexpr (Operation == Map::div) transform<1>(a, b, y, count, [](V p, V q) { return p / q; });
  if constexpr (Operation == Map::axpy)
    transform<4>(a, b, y, count, [&](V p, V q) { return fma(alpha, p, q); });
  if constexpr (Operation == Map::scale) transform<4>(a, y, count, [&](V x) { return alpha * x; });
  if constexpr (Operation == Map::square) transform<4>(a, y, count, [](V x) { return x * x; });
  if constexpr (Operation == Map::reciprocal) transform<1>(a, y, count, [](V x) { return splat<T>(1) / x; });
  if constexpr (Operation == Map::pow) raise(a, y, count, static_cast<T>(parameter));
  if constexpr (Operation == Map::exp)
    transform<4>(
        a, y, count, [](V x) __attribute__((always_inline)) { return Math<T>::exp(x); });
  if constexpr (Operation == Map::erf)
    transform<1>(
        a, y, count, [](V x) __attribute__((always_inline)) { return Math<T>::erf(x); });
  if constexpr (Operation == Map::log)
    transform<1>(a, y, count, [](V x) OARLOCK_INLINE_LAMBDA { return Power<T>::logarithm(x); });
  if constexpr (Operation == Map::sqrt) transform<1>(a, y, count, [](V x) { return hn::Sqrt(x); });
  if constexpr (Operation == Map::activate) {
    const auto activation = static_cast<Activation>(static_cast<int>(parameter));
    if (activation == Activation::none) raise(a, y, count, T{1});
    with_activation<T>(activation, [&](const auto& f) { transform<1>(a, y, count, f); });
  }
}

/// Folds `step(total, a, b)` into four totals, which hide its latency, and joins them. Lanes past the end
/// load as 0. The order depends on the count alone, never on alignment.
template <class T, class Step, class Join>
HWY_INLINE Vec<T> fold(const void* first, const void* second, Index count, const Step& step,
                       const Join& join) {
  constexpr Index width = lanes<T>;
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(second);
  Vec<T> total = splat<T>(0);
  Index done = 0;
  if (count >= 4 * width) {
    Vec<T> totals[4] = {total, total, total, total};
    for (; done + 4 * width <= count; done += 4 * width) {
      OARLOCK_UNROLL
      for (int v = 0; v < 4; ++v)
        totals[v] = step(totals[v], load(a + done + v * width), load(b + done + v * width));
    }
    total = join(join(totals[0], totals[1]), join(totals[2], totals[3]));
  }
  for (; done + width <= count; done += width) total = step(total, load(a + done), load(b + done));
  if (width > 1 && done < count) {
    const FirstLanes<Tag<T>> last(count - done);
    total = step(total, last.load(a + done), last.load(b + done));
  }
  return total;
}

template <class T, Reduction Operation>
double reduce(const void* a, const void* b, Index count) {
  using V = Vec<T>;
  const Tag<T> tag;
  if constexpr (Operation == Reduction::largest_magnitude) {
    // Magnitudes are ordered as their bits are, with the NaNs on top.
    const hn::RebindToSigned<Tag<T>> words;
    const auto larger = [&](V p, V q) {
      return hn::BitCast(tag, hn::Max(hn::BitCast(words, p), hn::BitCast(words, q)));
    };
    const V largest = fold<T>(
        a, a, count, [&](V total, V x, V) { return larger(total, hn::Abs(x)); }, larger);
    return hn::GetLane(hn::BitCast(tag, hn::MaxOfLanes(words, hn::BitCast(words, largest))));
  } else {
    const auto step = [](V total, V p, V q) {
      return Operation == Reduction::dot ? fma(p, q, total) : total + hn::Abs(p);
    };
    return hn::GetLane(hn::SumOfLanes(tag, fold<T>(a, b, count, step, [](V p, V q) { return p + q; })));
  }
}

template <class T>
Index find_magnitude(const void* data, Index count, double magnitude) {
  const auto* x = static_cast<const T*>(data);
  const Vec<T> wanted = splat(static_cast<T>(magnitude));
  for (Index done = 0; done < count; done += lanes<T>) {
    const Vec<T> values =
        done + lanes<T> <= count ? load(x + done) : FirstLanes<Tag<T>>(count - done).load(x + done);
    const auto matches = hn::Or(hn::Abs(values) == wanted, hn::IsNaN(values));
    if (!hn::AllFalse(Tag<T>(), matches)) return done + hn::FindFirstTrue(Tag<T>(), matches);
  }
  return 0;
}

template <class T, std::size_t... Maps>
constexpr VectorKernels kernels_for(std::index_sequence<Maps...>) {
  return {.maps = {map<T, static_cast<Map>(Maps)>...},
          .reductions = {reduce<T, Reduction::dot>, reduce<T, Reduction::asum>,
                         reduce<T, Reduction::largest_magnitude>},
          .find_magnitude = find_magnitude<T>};
}

}  // namespace

constinit const VectorTable vector_table{kernels_for<float>(std::make_index_sequence<map_count>()),
                                         kernels_for<double>(std::make_index_sequence<map_count>())};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
