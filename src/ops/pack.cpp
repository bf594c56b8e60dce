#include <cmath>

#include "backends/cuda/weights.hpp"
#include "backends/vendor/packing.hpp"
#include "oarlock/packed.hpp"
#include "ops/convolution/weights.hpp"
#include "trace/trace.hpp"
#include "weights/encode.hpp"
#include "weights/rounding/quantize.hpp"

namespace oarlock {
namespace {

Storage own_storage(const Checks& check, DType dtype) {
  if (const Storage storage = storage_for(dtype); storage != Storage::as_given) return storage;
  fail(ErrorCode::type_mismatch, "{}: the weight is {} but must be f64, f32, bf16, f16 or i8",
       check.operation(), dtype);
}

/// f64 stays f64: any other storage would lower the precision of the activations and the sums.
Storage exact_storage(const ConstView& weight, Storage own, const Context& context) {
  if (own != Storage::f32) return own;
  const kernels::Survey survey = survey_weight(weight, state_of(context));
  return survey.exact_in_bf16 ? Storage::bf16 : survey.exact_in_f16 ? Storage::f16 : Storage::f32;
}

/// In a layout, 0 stands for a whole row.
Index group_size_for(Storage storage, Index asked, Index inputs) {
  if (!is_known(storage)) return asked;
  const Format& format = format_of(storage);
  if (asked == 0) return format.default_group;
  const bool is_whole_row = asked == -1 || (asked == inputs && asked % format.group_multiple() != 0);
  return is_whole_row && format.has_groups() ? 0 : asked;
}

PackedLayout choose_layout(const Checks& check, const ConstView& weight, const PackOptions& options,
                           const Context& context) {
  check.rank("the weight", weight, 2);
  check.on_cpu(weight.place());
  const Storage own = own_storage(check, weight.dtype());
  Storage storage = options.storage;
  if (storage == Storage::as_given) storage = own;
  if (storage == Storage::exact) storage = exact_storage(weight, own, context);
  if (has_factors(options.scale_type))
    fail(ErrorCode::unsupported, "{}: only pack_quantized takes two-level scales", check.operation());
  PackedLayout layout = layout_for(weight, storage, options);
  if (rounding::is_asked_for(options) && (!format_of(storage).has_groups() || own == Storage::int8)) {
    fail(ErrorCode::invalid_argument,
         "{}: searched scales, zero points and calibration round floats to {}, not {} to {}",
         check.operation(), storages_with_groups(), weight.dtype(), name_of(storage));
  }
  layout.has_zero_points = options.zero_points;
  packed_size(layout);
  if (own == Storage::int8) {
    if (storage == own && options.group_size == 0) layout.group_size = 0;  // Its scales are all 1.
  } else if (layout.scale_type == ScaleType::f16 && !suits_f16_scales(weight, layout, state_of(context))) {
    layout.scale_type = ScaleType::f32;
  }
  return layout;
}

PackedLayout own_layout(const Checks& check, const ConstView& weight, const PackOptions& options,
                        const Context& context) {
  if (options.vendor_format)
    fail(ErrorCode::unsupported, "{}: only pack takes a vendor's format", check.operation());
  return choose_layout(check, weight, options, context);
}

template <class Test>
bool has_f64_value(const ConstView& weight, const Test& test) {
  if (weight.dtype() != DType::f64) return false;
  const Matrix matrix = Matrix::of(weight);
  for (Index output = 0; output < weight.shape(0); ++output) {
    for (Index input = 0; input < weight.shape(1); ++input) {
      const double value = *static_cast<const double*>(matrix.from(output, input).data);
      if (test(value)) return true;
    }
  }
  return false;
}

bool overflows_f32(double value) { return std::isfinite(value) && std::isinf(static_cast<float>(value)); }

/// Scales have a floor. If any group reaches it, those below lose no more than that group's own rounding, so
/// the dead rows of a trained weight pass.
void check_large_enough(const Checks& check, const ConstView& weight, Storage storage,
                        const Context& context) {
  const float least = smallest_scale * static_cast<float>(-format_of(storage).lowest());
  const float largest = largest_magnitude(weight, least, state_of(context).isa);
  if (largest >= least || (largest == 0 && !has_f64_value(weight, [](double value) { return value != 0; })))
    return;
  fail(ErrorCode::invalid_argument,
       "{}: the weight's values are all below {:.2g}, too small for the scales of {}; use a float storage",
       check.operation(), least, name_of(storage));
}

/// Refuses values that the storage would turn into something else than a near neighbour.
void check_values(const Checks& check, const ConstView& weight, const PackedLayout& layout,
                  bool must_be_exact, const Context& context) {
  const Storage storage = layout.storage;
  const Storage own = own_storage(check, weight.dtype());
  if (storage == own) return;
  if (own == Storage::int8)
    fail(ErrorCode::type_mismatch, "{}: an i8 weight takes int8 storage, not {}", check.operation(),
         name_of(storage));
  if (storage == Storage::f64 || (storage == Storage::f32 && own != Storage::f64)) return;
  const kernels::Survey survey = survey_weight(weight, state_of(context));
  const bool is_exact =
      own != Storage::f64 && (storage == Storage::f16 ? survey.exact_in_f16 : survey.exact_in_bf16);
  if (must_be_exact && !is_exact) {
    fail(ErrorCode::invalid_argument,
         "{}: the weight was packed as exact, and the new values do not fit its {}", check.operation(),
         name_of(storage));
  }
  if ((!survey.finite && has_f64_value(weight, overflows_f32)) ||
      (storage == Storage::bf16 && survey.overflows_bf16)) {
    fail(ErrorCode::invalid_argument, "{}: the weight has values beyond 3.39e38, which {} cannot hold",
         check.operation(), name_of(storage));
  }
  if (format_of(storage).is_integer() && !survey.finite) {
    fail(ErrorCode::invalid_argument, "{}: the weight has values that are not finite, which {} cannot hold",
         check.operation(), name_of(storage));
  }
  if (format_of(storage).is_integer()) check_large_enough(check, weight, storage, context);
  if (storage == Storage::f16 && survey.overflows_f16) {
    fail(ErrorCode::invalid_argument,
         "{}: the weight has values beyond 65504, which f16 cannot hold; bf16 can", check.operation());
  }
}

/// The encoders divide a whole line by one scale.
bool splits_lines(const PackedLayout& layout) {
  return layout.group_size % format_of(layout.storage).steps_per_line != 0;
}

PackedWeight filled(const Checks& check, const ConstView& weight, PackedWeight packed,
                    const PackOptions& options, const Context& context) {
  check_apart(check, packed, "the weight", weight);
  if (options.storage != Storage::exact) check_values(check, weight, packed.layout(), false, context);
  if (options.calibration) check_apart(check, packed, "the calibration", options.calibration);
  if (rounding::is_asked_for(options) || splits_lines(packed.layout())) {
    rounding::quantize(check, weight, packed, options, context);
  } else {
    encode_weight(weight, panels_of(packed), state_of(context));
    detail::PackedAccess::state(packed).rounding = detail::Rounding::nearest;
  }
  detail::PackedAccess::state(packed).must_stay_exact = options.storage == Storage::exact;
  return packed;
}

}  // namespace

PackedLayout layout_for(const ConstView& weight, Storage storage, const PackOptions& options,
                        bool has_offsets) {
  const PackedLayout layout{.storage = storage,
                            .outputs = weight.shape(0),
                            .inputs = weight.shape(1),
                            .group_size = group_size_for(storage, options.group_size, weight.shape(1)),
                            .scale_type = options.scale_type,
                            .has_offsets = has_offsets};
  packed_size(layout);
  return layout;
}

PackedLayout packed_layout(const ConstView& weight, const PackOptions& options, const Context& context) {
  return own_layout(Checks("packed_layout"), weight, options, context);
}

PackedWeight pack(const ConstView& weight, const PackOptions& options, const Context& context) {
  constexpr Checks check("pack");
  const Trace trace(state_of(context), check.operation(), weight);
  if (rounding::is_asked_for(options)) check.on_cpu(weight.place());
  if (!weight.place().is_cpu()) return cuda::pack(check, weight, options, state_of(context));
  if (options.vendor_format)
    return pack_by_vendor(check, weight, choose_layout(check, weight, options, context), context);
  return filled(check, weight, allocate_weight(choose_layout(check, weight, options, context)), options,
                context);
}

PackedWeight pack_into(const ConstView& weight, std::span<std::byte> memory, const PackOptions& options,
                       const Context& context) {
  constexpr Checks check("pack_into");
  const Trace trace(state_of(context), check.operation(), weight);
  return filled(check, weight,
                weight_in(check.operation(), memory, own_layout(check, weight, options, context)), options,
                context);
}

void repack(const ConstView& weight, PackedWeight& packed, const Context& context) {
  if (is_shaped_as_kernel(weight, packed)) return repack_kernel(weight, packed, context);
  constexpr Checks check("repack");
  const Trace trace(state_of(context), check.operation(), weight);
  check_changeable(check.operation(), packed);
  check.shape("the weight", weight, packed.shape());
  check_apart(check, packed, "the weight", weight);
  if (!weight.place().is_cpu()) return cuda::repack(check, weight, packed, state_of(context));
  if (packed.layout().has_offsets || has_factors(packed.layout().scale_type))
    fail(ErrorCode::unsupported, "repack: a weight with offsets or two-level scales can only be packed anew");
  check_values(check, weight, packed.layout(), detail::PackedAccess::state(packed).must_stay_exact, context);
  if (const ForeignWeight* foreign = ForeignWeight::of(packed)) return foreign->repack(weight, context);
  const PackedLayout& layout = packed.layout();
  if (format_of(layout.storage).has_groups() && weight.dtype() != DType::i8) {
    if (layout.scale_type == ScaleType::f16 && !suits_f16_scales(weight, layout, state_of(context))) {
      fail(ErrorCode::invalid_argument,
           "repack: the new values are too small or too large for the weight's f16 scales; pack them anew");
    }
    if (layout.has_zero_points || splits_lines(layout) ||
        detail::PackedAccess::state(packed).rounding != detail::Rounding::nearest)
      return rounding::quantize_again(weight, packed, context);
  }
  encode_weight(weight, panels_of(packed), state_of(context));
}

PackedWeight PackedWeight::clone() const {
  if (!place().is_cpu()) return cuda::clone(*this);
  PackedWeight copy = allocate_weight(panels_of(*this, "clone").layout);
  std::ranges::copy(bytes(), const_cast<std::byte*>(copy.bytes().data()));
  copy.state_.must_stay_exact = state_.must_stay_exact;
  copy.state_.rounding = state_.rounding;
  copy.state_.calibrated_errors = state_.calibrated_errors;
  return copy;
}

}  // namespace oarlock
