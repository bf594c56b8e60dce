#include "kernels/simd.hpp"
#include "kernels/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

#if HWY_TARGET == HWY_SCALAR

ConvertVectors converter(DType, DType) { return nullptr; }

#else

/// Stands for bf16, whose conversion in Highway truncates.
using Bf16Bits = std::uint16_t;

template <class To, class From, class Wide>
HWY_INLINE auto converted(hn::Vec<hn::Rebind<From, Tag<Wide> > > x) {
  const hn::Rebind<To, Tag<Wide> > to;
  const hn::Rebind<std::int32_t, Tag<Wide> > integers;
  const hn::Rebind<std::uint32_t, Tag<Wide> > words;
  if constexpr (std::is_same_v<From, Bf16Bits>) {
    return hn::BitCast(to, hn::ShiftLeft<16>(hn::PromoteTo(words, x)));
  } else if constexpr (std::is_same_v<To, Bf16Bits>) {
    const auto bits = hn::BitCast(words, x);
    const auto to_nearest_even =
        bits + hn::Set(words, 0x7fff) + (hn::ShiftRight<16>(bits) & hn::Set(words, 1));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), bits | hn::Set(words, 0x400000), to_nearest_even);
    return hn::DemoteTo(to, hn::BitCast(integers, hn::ShiftRight<16>(rounded)));
  } else if constexpr (sizeof(From) == 1 && sizeof(To) == 4) {
    return hn::ConvertTo(to, hn::PromoteTo(integers, x));
  } else if constexpr (sizeof(From) == 1) {
    return hn::PromoteTo(to, hn::PromoteTo(integers, x));
  } else if constexpr (sizeof(From) < sizeof(To)) {
    return hn::PromoteTo(to, x);
  } else {
    return hn::DemoteTo(to, x);
  }
}

template <class From, class To>
Index convert(const void* from, void* to, Index count) {
  using Wide = std::conditional_t<(sizeof(From) > sizeof(To)), From, To>;
  Index done = 0;
  for (; done + lanes<Wide> <= count; done += lanes<Wide>) {
    const auto x = hn::LoadU(hn::Rebind<From, Tag<Wide> >(), static_cast<const From*>(from) + done);
    hn::StoreU(converted<To, From, Wide>(x), hn::Rebind<To, Tag<Wide> >(), static_cast<To*>(to) + done);
  }
  return done;
}

ConvertVectors converter(DType from, DType to) {
  if (from == DType::f32 && to == DType::f64) return convert<float, double>;
  if (from == DType::f32 && to == DType::bf16) return convert<float, Bf16Bits>;
  if (from == DType::f32 && to == DType::f16) return convert<float, hwy::float16_t>;
  if (from == DType::f64 && to == DType::f32) return convert<double, float>;
  if (from == DType::bf16 && to == DType::f32) return convert<Bf16Bits, float>;
  if (from == DType::f16 && to == DType::f32) return convert<hwy::float16_t, float>;
  if (from == DType::i8 && to == DType::f32) return convert<std::int8_t, float>;
  if (from == DType::u8 && to == DType::f32) return convert<std::uint8_t, float>;
  if (from == DType::i8 && to == DType::f64) return convert<std::int8_t, double>;
  if (from == DType::u8 && to == DType::f64) return convert<std::uint8_t, double>;
  return nullptr;
}

#endif

void repeat(const void* pattern, void* to, Index bytes) {
  std::byte line[cache_line];
  std::memcpy(line, pattern, cache_line);
  Index done = 0;
  for (; done + cache_line <= bytes; done += cache_line) std::memcpy(advance(to, done), line, cache_line);
  std::memcpy(advance(to, done), pattern, static_cast<std::size_t>(bytes - done));
}

}  // namespace

constinit const CopyKernels copy_kernels{.converter = converter, .repeat = repeat};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
