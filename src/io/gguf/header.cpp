#include "io/gguf/header.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "io/gguf/metadata.hpp"
#include "io/gguf/types.hpp"
#include "io/stacks.hpp"

namespace oarlock::io::gguf {
namespace {

/// Counting each expert of a stack.
constexpr std::uint64_t most_tensors = 1 << 20;
constexpr std::uint32_t most_axes = 4;
constexpr Index default_alignment = 32;

struct TensorInfo {
  std::string name;
  std::vector<Index> shape;  // Slowest axis first.
  const Type* type;
  std::uint64_t offset;
  Index size;
};

void check_version(std::uint32_t version) {
  if (version != 0 && version % 0x10000 == 0)
    fail(ErrorCode::unsupported, "is a big-endian GGUF file; only little-endian ones are read");
  if (version != 2 && version != 3)
    fail(ErrorCode::unsupported, "the GGUF version is {}, but this release reads 2 and 3", version);
}

std::optional<Index> whole_number(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  const std::string& digits = found->second;
  const char* end = digits.data() + digits.size();
  std::uint32_t number = 0;
  if (const auto read = std::from_chars(digits.data(), end, number);
      read.ptr != end || read.ec != std::errc())
    refuse("is inconsistent: {} is {} but must be a whole number under 2^32", key, shown(digits));
  return number;
}

TensorInfo read_tensor(Cursor& cursor) {
  std::string name = read_name(cursor, "a tensor's name");
  const std::string what = "tensor " + shown(name);
  const auto rank = cursor.number<std::uint32_t>(what);
  if (rank > most_axes) refuse("{} has {} axes, past the limit of {}", what, rank, most_axes);
  std::vector<Index> shape(rank);
  Index bound = 1 << 10;  // Leaves room for the bytes of an element, and for padding.
  for (auto length = shape.rbegin(); length != shape.rend(); ++length) {
    *length = cursor.number<Index>(what);
    if (*length < 0 || __builtin_mul_overflow(bound, std::max<Index>(*length, 1), &bound))
      refuse("{} has a shape whose size overflows 64 bits", what);
  }
  const Type& type = type_numbered(cursor.number<std::uint32_t>(what), what);
  if (const Index row = shape.empty() ? 1 : shape.back(); row % type.block_elements != 0) {
    refuse("{} is inconsistent: its rows have {} elements, but {} comes in blocks of {}", what, row,
           type.name, type.block_elements);
  }
  const Index size = elements_in(shape) / type.block_elements * type.block_bytes;
  return {std::move(name), std::move(shape), &type, cursor.number<std::uint64_t>(what), size};
}

void check_places(std::vector<TensorInfo>& tensors, std::uint64_t data_size, Index alignment) {
  std::ranges::sort(tensors, {},
                    [](const TensorInfo& tensor) { return std::pair(tensor.offset, tensor.size); });
  std::uint64_t taken = 0;
  for (const TensorInfo& tensor : tensors) {
    const auto size = static_cast<std::uint64_t>(tensor.size);
    if (tensor.offset > data_size || size > data_size - tensor.offset)
      refuse("is cut off: tensor {} ends past the end of the file", shown(tensor.name));
    if (tensor.offset % alignment != 0)
      refuse("is inconsistent: tensor {} is not aligned", shown(tensor.name));
    if (tensor.offset < taken) refuse("is inconsistent: tensor {} overlaps another", shown(tensor.name));
    taken = tensor.offset + size;
  }
}

/// Others with three axes, such as a convolution's kernel, are left in floating point.
bool is_stack_of_experts(const TensorInfo& tensor) {
  return tensor.shape.size() == 3 && tensor.size > 0 && tensor.type->makes_weights() &&
         (!tensor.type->dtype || tensor.name.find("_exps") != std::string::npos);
}

void add_records(const TensorInfo& tensor, Index data_start, std::vector<Record>& records) {
  const Index offset = data_start + static_cast<Index>(tensor.offset);
  const std::vector<Index>& shape = tensor.shape;
  if (!is_stack_of_experts(tensor))
    return records.push_back(record_of(tensor.name, *tensor.type, shape, {offset, tensor.size}));
  const Index experts = shape[0], each = tensor.size / experts;
  if (records.size() + static_cast<std::size_t>(experts) > most_tensors)
    refuse("tensor {} has {} experts, past the limit of {} tensors in all", shown(tensor.name), experts,
           most_tensors);
  for (Index expert = 0; expert < experts; ++expert) {
    records.push_back(record_of(name_in_stack(tensor.name, expert), *tensor.type, {shape[1], shape[2]},
                                {offset + expert * each, each}));
  }
}

}  // namespace

Part parse_part(const File& file) {
  Cursor cursor(file);
  if (!is_gguf(file)) refuse("is not a GGUF file");
  cursor.number<std::uint32_t>("its signature");
  check_version(cursor.number<std::uint32_t>("its version"));
  const auto count = cursor.number<std::uint64_t>("its count of tensors");
  if (count > most_tensors) refuse("has {} tensors, past the limit of {}", count, most_tensors);
  Part part;
  Metadata& metadata = part.header.metadata =
      read_metadata(cursor, cursor.number<std::uint64_t>("its count of keys"));
  std::vector<TensorInfo> tensors;
  while (tensors.size() < count) tensors.push_back(read_tensor(cursor));

  const Index alignment = whole_number(metadata, "general.alignment").value_or(default_alignment);
  if (!std::has_single_bit(static_cast<std::uint64_t>(alignment)))
    refuse("is inconsistent: general.alignment is {} but must be a power of two", alignment);
  const Index start = std::min(round_up(cursor.position(), alignment), file.size());
  check_places(tensors, static_cast<std::uint64_t>(file.size() - start), alignment);
  for (const TensorInfo& tensor : tensors) add_records(tensor, start, part.header.records);

  part.own_tensors = std::ssize(tensors);
  part.number = whole_number(metadata, "split.no").value_or(0);
  part.count = std::max<Index>(whole_number(metadata, "split.count").value_or(1), 1);
  part.all_tensors = whole_number(metadata, "split.tensors.count");
  for (const char* key : {"split.no", "split.count", "split.tensors.count"}) metadata.erase(key);
  return part;
}

}  // namespace oarlock::io::gguf
