#include "kernels/formats/encoding.hpp"

#include "kernels/formats/codecs.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

constexpr int width = lanes<float>;
constexpr int panel = panel_width;

template <Storage Kind>
void encode(const float* from, Index lines, const float* scales, void* out) {
  constexpr int steps = format_of(Kind).steps_per_line;
  constexpr Index words = format_of(Kind).line_bytes() / sizeof(float);
  for (auto* line = static_cast<float*>(out); lines > 0; --lines, from += steps * panel, line += words) {
    for (int column = 0; column < panel; column += width) {
      Floats values[steps];
      for (int step = 0; step < steps; ++step) {
        values[step] = load(from + step * panel + column);
        if constexpr (format_of(Kind).is_integer()) values[step] = values[step] / load(scales + column);
      }
      Codec<Kind>::encode(values, line, column);
    }
  }
}

void survey(const float* values, Index steps, Survey& found) {
  const Tag<float> d;
  const auto none = hn::FirstN(d, 0);
  auto not_finite = none, changes_in_bf16 = none, changes_in_f16 = none, overflows_f16 = none;
  Floats largest = splat(0.0F);
  for (Index i = 0; i < steps * panel; i += width) {
    const Floats value = load(values + i);
    Float16 halves[width];
    store_as_f16(value, halves);
    const Floats as_f16 = load_as<float>(halves);
    const auto is_finite = hn::IsFinite(value);
    not_finite = hn::Or(not_finite, hn::Not(is_finite));
    const auto low_bits = hn::RebindMask(d, hn::And(bits_of(value), splat(0xFFFF)) > splat(0));
    changes_in_bf16 = hn::Or(changes_in_bf16, hn::And(is_finite, low_bits));
    const auto same_bits = hn::RebindMask(d, bits_of(as_f16) == bits_of(value));
    changes_in_f16 = hn::Or(changes_in_f16, hn::AndNot(same_bits, is_finite));
    overflows_f16 = hn::Or(overflows_f16, hn::And(is_finite, hn::IsInf(as_f16)));
    largest = hn::Max(largest, hn::IfThenElseZero(is_finite, hn::Abs(value)));
  }
  found.finite &= hn::AllFalse(d, not_finite);
  found.exact_in_bf16 &= hn::AllFalse(d, changes_in_bf16);
  found.exact_in_f16 &= hn::AllFalse(d, changes_in_f16);
  found.overflows_f16 |= !hn::AllFalse(d, overflows_f16);
  found.overflows_bf16 |= !hn::AllFalse(d, hn::IsInf(rounded_to_bf16(largest)));
}

void find_extremes(const float* values, Index steps, float* extremes) {
  for (int column = 0; column < panel; column += width) {
    Floats extreme = load(extremes + column);
    for (Index step = 0; step < steps; ++step) {
      const Floats value = load(values + step * panel + column);
      extreme = hn::IfThenElse(hn::Abs(value) > hn::Abs(extreme), value, extreme);
    }
    store(extreme, extremes + column);
  }
}

void copy_to_halves(const PanelCopy& copy, DType half) {
  const hn::Rebind<std::uint16_t, Tag<float>> words;
  const auto store_halves = [&](Floats values, std::uint16_t* to) OARLOCK_INLINE_LAMBDA {
    if (half == DType::f16) return store_as_f16(values, reinterpret_cast<Float16*>(to));
    hn::StoreU(hn::DemoteTo(words, logical_shift_right<16>(bits_of(rounded_to_bf16(values)))), words, to);
  };
  const Index whole = copy.columns / width * width;
  const FirstLanes<Tag<float>> last(copy.columns - whole);
  for (Index row = 0; row < copy.rows; ++row) {
    const auto* from = static_cast<const float*>(advance(copy.from, row * copy.from_row_stride));
    auto* to = static_cast<std::uint16_t*>(advance(copy.to, row * copy.to_line_stride));
    for (Index column = 0; column < whole; column += width) store_halves(load(from + column), to + column);
    if (whole == copy.columns) continue;
    std::uint16_t rest[width];
    store_halves(last.load(from + whole), rest);
    std::copy_n(rest, copy.columns - whole, to + whole);
  }
}

}  // namespace

constinit const EncodingKernels encoding_kernels{
    .encoders = for_narrow_storages<Encoder>([](auto storage) { return &encode<storage>; }),
    .survey = survey,
    .find_extremes = find_extremes,
    .copy_to_halves = copy_to_halves};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
