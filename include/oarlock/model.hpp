#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "oarlock/context.hpp"
#include "oarlock/dtype.hpp"
#include "oarlock/export.hpp"
#include "oarlock/packed.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/view.hpp"

// Model files are safetensors files, which may hold packed weights beside plain tensors, or GGUF files. One
// that cannot be opened or written throws `ErrorCode::io`, and one that makes no sense `ErrorCode::bad_file`.

namespace oarlock {

using Metadata = std::map<std::string, std::string>;

namespace detail {
struct ModelState;
struct ModelAccess;
}  // namespace detail

/// An entry's bytes as they lie in its file, at any alignment, valid while the model lives. The size costs
/// nothing. The bytes are read and checked when they are first looked at, which may throw.
class OARLOCK_API StoredBytes {
 public:
  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  const std::byte* data() const;
  const std::byte* begin() const { return data(); }
  const std::byte* end() const { return data() + size_; }
  const std::byte& operator[](std::size_t index) const { return data()[index]; }

 private:
  friend struct detail::ModelAccess;
  const detail::ModelState* model_ = nullptr;
  std::size_t position_ = 0;
  std::size_t size_ = 0;
};

/// One plain tensor or packed weight of a model.
struct ModelEntry {
  std::string name;
  /// The type as the file spells it, such as "F32" or "Q4_K". That of a weight that Oarlock packed is "U8".
  std::string type_name;
  /// Empty for a packed weight, and for a type that Oarlock lacks, such as "F8_E4M3".
  std::optional<DType> dtype;
  /// [outputs, inputs] for a packed weight.
  std::vector<std::int64_t> shape;
  /// Empty for a plain tensor.
  std::optional<PackedLayout> layout = {};
  StoredBytes bytes = {};
  /// Such as "GPTQ", for one of several tensors that make up a quantized weight. See `import_quantized`.
  std::string_view scheme = {};
};

/// The contents of a loaded file, read-only. Cheap to copy and safe to share. A tensor is read and checked
/// when it is first taken, and then no longer depends on the file. Damage, or a file that has changed since
/// `load`, throws `ErrorCode::bad_file`, and a name that it lacks `ErrorCode::out_of_range`.
class OARLOCK_API Model {
 public:
  Model() noexcept = default;

  /// Sorted by name.
  std::span<const ModelEntry> entries() const noexcept;
  const ModelEntry& entry(std::string_view name) const;
  bool contains(std::string_view name) const noexcept;
  const Metadata& metadata() const noexcept;
  /// The absolute paths that it was loaded from, an index included.
  std::span<const std::string> files() const noexcept;

  /// A packed weight, which shares the model's memory and may outlive it.
  PackedWeight weight(std::string_view name) const;
  /// The weights NAME.0, NAME.1 and so on, which a stack of experts becomes.
  std::vector<PackedWeight> stack(std::string_view name) const;
  /// A plain tensor, valid while this model or a copy of it lives.
  ConstView tensor(std::string_view name) const;
  /// The same, and valid while `owner` lives too.
  ConstView tensor(std::string_view name, std::shared_ptr<const void>& owner) const;
  /// A copy of a plain tensor, or a packed weight's values; fp8 is widened to bf16. The model keeps nothing.
  Tensor read(std::string_view name) const;

 private:
  friend struct detail::ModelAccess;
  std::shared_ptr<const detail::ModelState> state_;
};

struct LoadOptions {
  /// If true, tensors are used in place in a mapping, which processes share; the file must then never be
  /// written over. If false, the whole file is read at once, and closed. By default each tensor is read when
  /// it is first taken.
  std::optional<bool> map = {};
  /// Takes and checks every tensor at once. Only files that Oarlock wrote have the checksums for that.
  bool verify = false;
  /// Gives each layer in fp8 with scales, GPTQ, AWQ or MXFP4 as one packed weight. Refuses any other method
  /// or setting by name.
  bool import_quantized = false;
};

/// `path` is a safetensors file, the index of a sharded one, a GGUF file or a part of one, or a folder that
/// holds any of those.
OARLOCK_API Model load(const std::string& path, const LoadOptions& options = {});

/// A packed weight or a plain tensor, under a name. It refers to them, and copies neither.
struct SaveItem {
  SaveItem(std::string item_name, const PackedWeight& packed) : name(std::move(item_name)), weight(&packed) {}
  SaveItem(std::string item_name, const ConstView& plain) : name(std::move(item_name)), tensor(plain) {}
  SaveItem(std::string, PackedWeight&&) = delete;
  SaveItem(std::string, Tensor&&) = delete;

  std::string name;
  const PackedWeight* weight = nullptr;
  ConstView tensor;
};

/// The file appears at `path` only when it is complete. A failure or a kill leaves an old file whole.
OARLOCK_API void save(const std::string& path, const std::vector<SaveItem>& items,
                      const Metadata& metadata = {});

/// How `pack_model` packs one matrix, or a stack of them, which becomes the weights NAME.0, NAME.1 and so on.
struct PackRequest {
  PackOptions options = {};
  bool transpose = false;  ///< The matrix is stored as [inputs, outputs].
};

/// What `pack_model` has just written.
struct PackProgress {
  std::string_view name;
  /// Empty unless it was asked to pack this entry.
  std::optional<PackedLayout> layout;
  /// ‖packed - source‖ / ‖source‖, in the Frobenius norm.
  double relative_error = 0;
  /// Of the source's bytes.
  double share_done = 0;
};

/// Saves `source` with the named matrices packed and all else unchanged, holding one tensor in memory at a
/// time. `progress` is called after each entry, and may throw to give up.
OARLOCK_API void pack_model(const Model& source, const std::string& path,
                            const std::map<std::string, PackRequest>& requests,
                            const std::function<void(const PackProgress&)>& progress = {},
                            const Context& context = {});

}  // namespace oarlock
