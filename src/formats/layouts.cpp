// The names of storages, and which layouts are valid.

#include <vector>

#include "core/text.hpp"
#include "formats/panels.hpp"

namespace oarlock {
namespace {

constexpr Index longest = Index{1} << 56;
constexpr auto scale_type_names =
    std::to_array<std::string_view>({"f32", "f16", "two_level", "two_level_nibbles", "e8m0"});

void check_groups(const PackedLayout& layout) {
  const Format& format = format_of(layout.storage);
  if (layout.scale_type > ScaleType::e8m0) {
    fail(ErrorCode::invalid_argument, "packed weight: {} is no scale type",
         static_cast<int>(layout.scale_type));
  }
  if (!format.has_groups()) {
    if (layout.group_size == format.default_group && !is_shifted(layout) &&
        layout.scale_type == ScaleType::f32)
      return;
    fail(ErrorCode::invalid_argument, "packed weight: only {} has groups to choose, but the storage is {}",
         storages_with_groups(), format.name);
  }
  if (layout.group_size < 0 || layout.group_size % format.group_multiple() != 0 ||
      layout.group_size > longest) {
    fail(ErrorCode::invalid_argument, "packed weight: group_size is {} but must be a multiple of {}",
         layout.group_size, format.group_multiple());
  }
  if (layout.has_zero_points && layout.has_offsets)
    fail(ErrorCode::invalid_argument, "packed weight: groups have zero points or offsets, and not both");
  if (format.has_levels() && is_shifted(layout))
    fail(ErrorCode::invalid_argument, "packed weight: {} takes no zero points or offsets", format.name);
  if (layout.scale_type == ScaleType::e8m0 && layout.storage != Storage::fp4)
    fail(ErrorCode::invalid_argument, "packed weight: e8m0 scales are for fp4, not {}", format.name);
  if (layout.scale_type == ScaleType::two_level_nibbles && !layout.has_offsets)
    fail(ErrorCode::invalid_argument, "packed weight: two_level_nibbles needs offsets");
  if (has_factors(layout.scale_type) &&
      (layout.group_size == 0 || inputs_per_factor % layout.group_size != 0)) {
    fail(ErrorCode::invalid_argument,
         "packed weight: group_size is {}, but with two-level scales must divide {}", layout.group_size,
         inputs_per_factor);
  }
}

void check_kernel(const PackedLayout& layout) {
  const KernelLayout& kernel = layout.kernel;
  if (kernel == KernelLayout{}) return;
  bool fits = kernel.axes() > 0 && kernel.groups > 0 && layout.outputs % kernel.groups == 0;
  Index channels = layout.inputs;
  for (int axis = 0; fits && axis < std::ssize(kernel.shape); ++axis) {
    const Index size = kernel.shape[axis];
    fits = axis < kernel.axes() ? size > 0 && channels > 0 && channels % size == 0 : size == 0;
    if (size > 0) channels /= size;
  }
  if (!fits || layout.outputs == 0) {
    fail(ErrorCode::invalid_argument,
         "packed weight: a kernel of {} in {} groups does not fit shape [{}, {}]",
         Dims(kernel.shape[0], kernel.shape[1], kernel.shape[2]), kernel.groups, layout.outputs,
         layout.inputs);
  }
  if (!suits_convolution(layout.storage) ||
      (layout.storage == Storage::int8 && !has_one_plain_scale(layout))) {
    fail(ErrorCode::invalid_argument,
         "packed weight: a convolution's is f32, bf16, f16, int16, or int8 with one f32 scale for each "
         "output");
  }
}

}  // namespace

std::string storages_that(bool (*test)(const Format&)) {
  std::vector<const Format*> found;
  for (const Format& format : formats) {
    if (test(format)) found.push_back(&format);
  }
  std::ranges::stable_sort(found, std::greater(), &Format::bits);
  std::string names;
  for (const Format* format : found)
    names += text("{}{}", names.empty() ? "" : format == found.back() ? " or " : ", ", format->name);
  return names;
}

std::string_view name_of(Storage storage) noexcept {
  return is_known(storage) ? format_of(storage).name : "unknown";
}

Storage storage_named(std::string_view name) {
  const auto* found = std::ranges::find(formats, name, &Format::name);
  if (found != formats.end()) return found->storage;
  fail(ErrorCode::invalid_argument, "storage is '{}' but must be {}", name,
       storages_that([](const Format&) { return true; }));
}

StorageTraits traits_of(Storage storage) {
  if (!is_known(storage)) fail(ErrorCode::invalid_argument, "{} is no storage", static_cast<int>(storage));
  const Format& format = format_of(storage);
  return {.bits = format.bits,
          .is_integer = format.is_integer(),
          .has_groups = format.has_groups(),
          .arithmetic = format.arithmetic,
          .file_version = format.file_version,
          .default_group = format.default_group};
}

std::string_view name_of(ScaleType type) noexcept {
  return type <= ScaleType::e8m0 ? scale_type_names[static_cast<std::size_t>(type)] : "unknown";
}

ScaleType scale_type_named(std::string_view name) {
  const auto* found = std::ranges::find(scale_type_names, name);
  if (found != scale_type_names.end()) return static_cast<ScaleType>(found - scale_type_names.begin());
  fail(ErrorCode::invalid_argument,
       "scale_type is '{}' but must be f32, f16, e8m0, two_level or two_level_nibbles", name);
}

std::size_t packed_size(const PackedLayout& layout) {
  if (layout.version == vendor_layout_version)
    fail(ErrorCode::unsupported,
         "packed weight: the layout is in a vendor's format, which only pack can make");
  if (layout.version != packed_layout_version) {
    fail(ErrorCode::unsupported, "packed weight: the layout's version is {} but this release reads {}",
         layout.version, packed_layout_version);
  }
  if (layout.storage < Storage::f64 || !is_known(layout.storage)) {
    fail(ErrorCode::invalid_argument, "packed weight: a layout's storage cannot be {}",
         name_of(layout.storage));
  }
  if (layout.outputs < 0 || layout.inputs < 0) {
    fail(ErrorCode::invalid_argument, "packed weight: shape [{}, {}] has a negative size", layout.outputs,
         layout.inputs);
  }
  check_groups(layout);
  check_kernel(layout);
  Index bound = 0;
  if (layout.outputs > longest || layout.inputs > longest ||
      __builtin_mul_overflow(layout.outputs + 16, (layout.inputs + 16) * 8, &bound)) {
    fail(ErrorCode::overflow, "packed weight: the size of shape [{}, {}] overflows 64 bits", layout.outputs,
         layout.inputs);
  }
  return static_cast<std::size_t>(Panels(layout, nullptr).bytes());
}

}  // namespace oarlock
