#include "backends/cuda/weights.hpp"

#include "backends/cuda/memory.hpp"
#include "backends/cuda/vectors.hpp"
#include "weights/weight.hpp"

namespace oarlock::cuda {
namespace {

bool is_on_devices(Storage storage) {
  return is_known(storage) && format_of(storage).bits != 0 && !format_of(storage).is_integer();
}

Storage own_storage(const Checks& check, const ConstView& weight) {
  if (const Storage storage = storage_for(weight.dtype()); is_on_devices(storage)) return storage;
  fail(ErrorCode::type_mismatch, "{}: the weight is {} but on {} must be f64, f32, bf16 or f16",
       check.operation(), weight.dtype(), weight.place());
}

PackedWeight allocate_weight(Storage storage, const Dims& shape, Place place) {
  const Index bytes = checked_product("pack", element_count(shape), bytes_of(element_type(storage)));
  PackedWeight weight;
  auto& state = detail::PackedAccess::state(weight);
  state.layout = {
      .storage = storage, .outputs = shape[0], .inputs = shape[1], .version = vendor_layout_version};
  state.owner = allocate(bytes, place);
  state.bytes = {static_cast<const std::byte*>(state.owner.get()), static_cast<std::size_t>(bytes)};
  state.place = place;
  return weight;
}

}  // namespace

DType element_type(Storage storage) { return format_of(storage).element; }

View matrix_of(const PackedWeight& weight) {
  return {const_cast<std::byte*>(weight.bytes().data()), element_type(weight.storage()), weight.shape(),
          weight.place()};
}

PackedWeight pack(const Checks& check, const ConstView& weight, const PackOptions& options,
                  const ContextState& context) {
  check.rank("the weight", weight, 2);
  const Storage storage = options.storage == Storage::as_given ? own_storage(check, weight) : options.storage;
  if (!is_on_devices(storage))
    fail(ErrorCode::unsupported, "pack: {} storage is not supported on {}", name_of(storage), weight.place());
  if (options.vendor_format || options.group_size != 0)
    fail(ErrorCode::unsupported, "pack: groups and a vendor's format are not supported on {}",
         weight.place());
  PackedWeight packed = allocate_weight(storage, weight.shape(), weight.place());
  repack(check, weight, packed, context);
  return packed;
}

void repack(const Checks& check, const ConstView& weight, PackedWeight& packed, const ContextState& context) {
  constexpr double rounds_to_infinity_in_f16 = 65520;
  if (own_storage(check, weight) != Storage::f16 && packed.storage() == Storage::f16 &&
      largest_finite_magnitude(check, weight, context) >= rounds_to_infinity_in_f16) {
    fail(ErrorCode::invalid_argument,
         "{}: the weight has values beyond 65504, which f16 cannot hold; bf16 can", check.operation());
  }
  copy(weight, matrix_of(packed), context);
}

PackedWeight clone(const PackedWeight& weight) {
  PackedWeight result = allocate_weight(weight.storage(), weight.shape(), weight.place());
  copy_now(matrix_of(weight), matrix_of(result));
  return result;
}

}  // namespace oarlock::cuda
