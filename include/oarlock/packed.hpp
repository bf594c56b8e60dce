#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "oarlock/context.hpp"
#include "oarlock/dtype.hpp"
#include "oarlock/export.hpp"
#include "oarlock/storage.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

namespace detail {
struct PackedAccess;
/// How a weight in groups was rounded, which its bytes do not say.
enum class Rounding : std::uint8_t { unknown, nearest, searched };
}  // namespace detail

/// A matrix [outputs, inputs] arranged for `linear`. It moves, and copies only by `clone`. Any number of
/// threads may read one; changing it takes exclusive use.
class OARLOCK_API PackedWeight {
 public:
  PackedWeight() noexcept = default;
  PackedWeight(PackedWeight&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  PackedWeight& operator=(PackedWeight&& other) noexcept {
    state_ = std::exchange(other.state_, {});
    return *this;
  }

  /// Reads bytes that were packed earlier, in place and read-only. They must be aligned to 8 bytes (64 is
  /// fastest) and outlive the weight, which keeps `owner` alive to that end. Allocates nothing.
  static PackedWeight borrow(std::span<const std::byte> bytes, const PackedLayout& layout,
                             std::shared_ptr<const void> owner = {});

  /// A copy that owns its memory and can be changed.
  PackedWeight clone() const;

  const PackedLayout& layout() const noexcept { return state_.layout; }
  /// [outputs, inputs]
  Dims shape() const noexcept { return {state_.layout.outputs, state_.layout.inputs}; }
  Storage storage() const noexcept { return state_.layout.storage; }
  /// The type of the activations that it multiplies: f64 for f64 storage, otherwise f32.
  DType dtype() const noexcept { return storage() == Storage::f64 ? DType::f64 : DType::f32; }
  Place place() const noexcept { return state_.place; }
  bool is_read_only() const noexcept { return state_.read_only; }
  std::span<const std::byte> bytes() const noexcept { return state_.bytes; }

 private:
  friend struct detail::PackedAccess;

  struct State {
    PackedLayout layout;
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
    Place place;
    bool read_only = false;
    bool must_stay_exact = false;
    detail::Rounding rounding = detail::Rounding::unknown;
    /// If it was calibrated: the squared error that this left in each output.
    std::shared_ptr<const std::vector<double>> calibrated_errors;
  };
  State state_;
};

struct PackOptions {
  Storage storage = Storage::as_given;
  /// The inputs that share a scale: a multiple of 16, or of 8 in 4 and 8 bits; -1 or their number for all.
  /// Default: 32, or 16 under 4 bits, or all for an i8 weight. int16 always has 512.
  std::int64_t group_size = 0;
  /// Uses MKL's own format, and MKL must be the back end. The weight then serves only `linear` and `repack`,
  /// and a row's bits may depend on the batch.
  bool vendor_format = false;
  /// For the storages with groups. A weight with a scale too small or too large for f16 gets f32 instead.
  /// Only `pack_quantized` takes two levels.
  ScaleType scale_type = ScaleType::f32;
  /// The rest choose how `pack` rounds to those. This tries several scales for each group.
  bool search_scales = false;
  /// Gives each group a zero point, which centres its range.
  bool zero_points = false;
  /// XᵀX [inputs, inputs] for sample activations X. Scales are then searched, and rounding errors passed on,
  /// so as to keep the layer's outputs on such activations.
  Held<ConstView> calibration = {};
};

/// Packs `weight` [outputs, inputs], as checkpoints store it; pass `weight.t()` for [inputs, outputs].
/// It may be f64, f32, bf16 or f16, with any strides; or i8, which is stored as int8 with scales of 1.
OARLOCK_API PackedWeight pack(const ConstView& weight, const PackOptions& options = {},
                              const Context& context = {});

/// The layout that `pack` would choose. Reads the weight only for `Storage::exact` and f16 scales.
OARLOCK_API PackedLayout packed_layout(const ConstView& weight, const PackOptions& options = {},
                                       const Context& context = {});

/// Packs into the caller's `memory`: at least `packed_size` bytes, aligned to 8 (64 is fastest), which must
/// outlive the result.
OARLOCK_API PackedWeight pack_into(const ConstView& weight, std::span<std::byte> memory,
                                   const PackOptions& options = {}, const Context& context = {});

/// Packs new values of the same shape in place, in the same layout and with the same rounding. The values
/// that it was packed from leave its error as it is.
OARLOCK_API void repack(const ConstView& weight, PackedWeight& packed, const Context& context = {});

/// A weight that is already quantized: element [o, i] is (values[o, i] - zero_points[o, g])·scales[o, g],
/// where g is i / group_size. With offsets it is values[o, i]·scales[o, g] + offsets[o, g].
struct QuantizedWeight {
  ConstView values;            ///< [outputs, inputs], i8 or u8, one value in each byte
  ConstView scales;            ///< [outputs, groups], f32, f16 or bf16
  ConstView zero_points = {};  ///< [outputs, groups], of the values' type; 0 if not given
  ConstView offsets = {};      ///< Of the scales' shape and type. Needs u8 values and no zero points.
  /// For two-level scales, where scales and offsets are i8: f16 [outputs, ceil(inputs / 256)].
  ConstView scale_factors = {};
  ConstView offset_factors = {};
};

/// Packs with no loss into a storage with groups. For int4, i8 values lie in [-8, 7], and u8 ones in [0, 15].
/// For iq4 and fp4 they are i8, and each is one of the storage's levels. In int8, one column of scales needs
/// no `group_size`.
OARLOCK_API PackedWeight pack_quantized(const QuantizedWeight& weight, const PackOptions& options,
                                        const Context& context = {});

/// Where `unpack_quantized` writes. Element [o, i] of the weight is
/// (values[o, i] - zero_points[o, g])·scales[o, g] + offsets[o, g]. Any may be left out.
struct QuantizedParts {
  View values = {};       ///< [outputs, inputs], i8; i16 for int16 storage
  View scales = {};       ///< [outputs, groups], f32
  View zero_points = {};  ///< [outputs, groups], i8
  View offsets = {};      ///< [outputs, groups], f32
};

/// Gives back what a weight in integer storage holds, with no loss.
OARLOCK_API void unpack_quantized(const PackedWeight& weight, const QuantizedParts& parts,
                                  const Context& context = {});

/// Writes the values that `linear` multiplies by into `out` [outputs, inputs], of the weight's `dtype`.
OARLOCK_API void unpack(const PackedWeight& weight, const View& out, const Context& context = {});

/// Looks up rows, as for a tied embedding: `ids` [count] i64, `out` [count, inputs].
OARLOCK_API void gather_rows(const PackedWeight& table, const ConstView& ids, const View& out,
                             const Context& context = {});

}  // namespace oarlock
