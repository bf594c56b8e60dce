#include "io/safetensors/header.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <limits>

#include "core/dtypes.hpp"
#include "core/text.hpp"
#include "formats/formats.hpp"
#include "io/checksum.hpp"
#include "io/safetensors/json.hpp"

namespace oarlock::io {
namespace {

using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little, "files are read in place");

constexpr Index length_bytes = 8;
constexpr const char* metadata_key = "__metadata__";
constexpr const char* our_key = "oarlock";
/// How our metadata begins. The checksum's digits follow.
constexpr std::string_view header_checksum_start = R"({"header_xxh3":")";
constexpr std::size_t checksum_digits = 16;
/// Enough to tell what kind of file it is.
constexpr Index telling_bytes = 32;

struct Type {
  std::string_view name;
  int bits;
  std::optional<DType> dtype = {};
};

constexpr auto types = std::to_array<Type>({
    {"F32", 32, DType::f32},
    {"F64", 64, DType::f64},
    {"BF16", 16, DType::bf16},
    {"F16", 16, DType::f16},
    {"C64", 64, DType::c64},
    {"I8", 8, DType::i8},
    {"U8", 8, DType::u8},
    {"I16", 16, DType::i16},
    {"U16", 16, DType::u16},
    {"I32", 32, DType::i32},
    {"U32", 32, DType::u32},
    {"I64", 64, DType::i64},
    {"U64", 64, DType::u64},
    {"F8_E4M3", 8},
    {"BOOL", 8, DType::boolean},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
});

/// Names the kinds of file that are often taken for a model.
void refuse_lookalikes(std::string_view file) {
  if (file.empty()) refuse("the file is empty");
  if (file.find("version https://git-lfs") != std::string_view::npos)
    refuse("is a Git LFS pointer, not the model; fetch that with 'git lfs pull'");
  const bool is_pickle = file.size() > 1 && file[0] == '\x80' && file[1] >= 2 && file[1] <= 5;
  if (is_pickle || file.starts_with("PK\3\4"sv))
    refuse("is a pickle checkpoint or another zip archive, which is never read; convert it to safetensors");
  if (file.starts_with("GGUF")) refuse("is a GGUF file, not a safetensors file");
  for (const char* signature : {"lmgg", "fmgg", "tjgg"}) {
    if (file.starts_with(signature)) refuse("is in a format of ggml's from before GGUF; convert it to GGUF");
  }
  if (file.starts_with("<")) refuse("is a web page, not a safetensors file; the download may have failed");
}

std::string header_text(const File& file) {
  const std::string start = file.text(0, telling_bytes);
  std::uint64_t length = std::numeric_limits<std::uint64_t>::max();
  if (file.size() >= length_bytes) std::memcpy(&length, start.data(), length_bytes);
  const bool is_too_long = length > static_cast<std::uint64_t>(largest_header);
  if (!is_too_long && static_cast<Index>(length) <= file.size() - length_bytes)
    return file.text(length_bytes, static_cast<Index>(length));
  // A length can begin like a pickle, so only a file with no sound length is taken for something else.
  const bool has_brace = file.size() > length_bytes && start[length_bytes] == '{';
  if (is_too_long || (file.size() > length_bytes && !has_brace)) refuse_lookalikes(start);
  if (file.size() <= length_bytes) refuse("is cut off: it has only {} bytes", file.size());
  if (!has_brace) refuse("is not a safetensors file");
  if (is_too_long) refuse("the header has {} bytes, past the limit of {}", length, largest_header);
  refuse("is cut off: it has {} bytes, but its header alone takes {}", file.size(), length + length_bytes);
}

Record parse_record(const std::string& name, const json& description, Extent data) {
  const std::string owner = "tensor " + shown(name);
  const Fields fields(description, owner);
  const std::string type_name = fields.string("dtype");
  const auto* type = std::ranges::find(types, type_name, &Type::name);
  if (type == types.end()) refuse("{} has the unknown type {}", owner, shown(type_name));

  const std::vector<Index> shape = fields.sizes("shape");
  Index bits = type->bits;
  for (const Index length : shape) {
    if (__builtin_mul_overflow(bits, std::max<Index>(length, 1), &bits))
      refuse("{} has a shape whose size overflows 64 bits", owner);
  }
  if (std::ranges::count(shape, 0) > 0) bits = 0;

  const std::vector<Index> offsets = fields.sizes("data_offsets", 2);
  const Index size = offsets[1] - offsets[0];
  if (bits % 8 != 0 || size != bits / 8) {
    refuse("{} is inconsistent: its offsets span {} bytes, but its shape and type take {}", owner, size,
           static_cast<double>(bits) / 8);
  }
  if (offsets[1] > data.size)
    refuse("is cut off: {} ends {} bytes past the end of the file", owner, offsets[1] - data.size);
  return {{name, type_name, type->dtype, shape}, size, {data.offset + offsets[0], size}};
}

/// Every byte of the data belongs to exactly one tensor, as the format demands.
void check_coverage(std::vector<Record>& records, Extent data) {
  std::ranges::sort(records, {},
                    [](const Record& record) { return std::pair(record.stored.offset, record.stored.size); });
  Index next = data.offset;
  for (const Record& record : records) {
    if (record.stored.offset != next) {
      refuse("is inconsistent: tensor {} {}", shown(record.entry.name),
             record.stored.offset < next ? "overlaps another" : "follows bytes that belong to no tensor");
    }
    next += record.size;
  }
  if (const Index extra = data.offset + data.size - next; extra != 0)
    refuse("is inconsistent: {} bytes follow the last tensor", extra);
}

/// What the container says of a tensor, in which a packed weight is a row of bytes.
std::vector<Index> shape_in_file(const Record& record) {
  return record.entry.layout ? std::vector{record.size} : record.entry.shape;
}

/// Covers what the header means, and not how it is spelt, so that another program may write it out again.
/// `metadata` includes ours, with zeros for this checksum.
std::string header_checksum(const std::vector<Record>& records, const Metadata& metadata) {
  Checksum checksum;
  const auto add = [&](std::string_view words) {
    const std::uint64_t size = words.size();
    checksum.add(std::as_bytes(std::span(&size, 1)));
    checksum.add(std::as_bytes(std::span(words)));
  };
  std::map<std::string_view, const Record*> by_name;
  for (const Record& record : records) by_name[record.entry.name] = &record;
  for (const auto& [name, record] : by_name) {
    add(name);
    add(record->entry.type_name);
    add(json_list(shape_in_file(*record)));
  }
  for (const auto& [key, value] : metadata) {
    add(key);
    add(value);
  }
  return text("{:016x}", checksum.value());
}

/// Early files have no such checksum. Damage to its key must not pass for one of those.
void check_header(const json& ours, Header& header) {
  if (!ours.contains("header_xxh3")) {
    for (const json& value : ours) {
      if (value.is_string() && value.get_ref<const std::string&>().size() == checksum_digits)
        refuse("the header is damaged: its checksum is under another name");
    }
    return;
  }
  const std::string expected = Fields(ours, "Oarlock's metadata").string("header_xxh3");
  std::string& source = header.metadata.at(our_key);
  if (const std::size_t place = source.find(expected); place != std::string::npos)
    source.replace(place, checksum_digits, checksum_digits, '0');
  if (header_checksum(header.records, header.metadata) != expected)
    refuse("the header is damaged: it does not match its checksum");
}

/// The enumerator, from `first` on, that has this name.
template <class Enum>
Enum parse_choice(const Fields& fields, const char* key, Enum first, const std::string& owner) {
  const std::string name = fields.string(key);
  for (auto number = static_cast<int>(first); name_of(static_cast<Enum>(number)) != "unknown"; ++number) {
    if (name_of(static_cast<Enum>(number)) == name) return static_cast<Enum>(number);
  }
  refuse("{} has the unknown {} {}", owner, key, shown(name));
}

KernelLayout parse_kernel(const Fields& fields, const std::string& owner) {
  const auto narrowed = [&](Index size) {
    if (size < 1 || size > std::numeric_limits<std::int32_t>::max())
      refuse("{} is malformed: a kernel's sizes and groups are from 1 to 2^31 - 1", owner);
    return static_cast<std::int32_t>(size);
  };
  KernelLayout kernel{.groups = narrowed(fields.size("groups")), .is_transposed = fields.flag("transposed")};
  const std::vector<Index> shape = fields.sizes("kernel");
  if (shape.size() > kernel.shape.size()) refuse("{} is malformed: a kernel has at most 3 axes", owner);
  std::ranges::transform(shape, kernel.shape.begin(), narrowed);
  return kernel;
}

void parse_layout(const Fields& fields, const std::string& owner, Index version, Record& record) {
  const std::vector<Index> shape = fields.sizes("shape", 2);
  PackedLayout layout{parse_choice(fields, "storage", Storage::f64, owner), shape[0], shape[1],
                      fields.size("group_size"), fields.flag("zero_points")};
  if (version >= 2) {
    layout.scale_type = parse_choice(fields, "scale_type", ScaleType::f32, owner);
    layout.has_offsets = fields.flag("offsets");
  }
  if (file_version_of(layout) > version) {
    refuse("{} is inconsistent: version {} has no {}", owner, version,
           format_of(layout.storage).file_version > version ? name_of(layout.storage)
                                                            : name_of(layout.scale_type));
  }
  if (version >= 3 && fields.has("kernel")) layout.kernel = parse_kernel(fields, owner);
  Record packed;
  try {
    packed = packed_record(record.entry.name, layout);
  } catch (const Error& error) {
    refuse("{} is inconsistent: {}", owner, error.what());
  }
  if (record.entry.dtype != DType::u8 || record.size != packed.size) {
    refuse("{} is inconsistent: it has {} bytes of {}, but its layout takes {} of U8", owner, record.size,
           record.entry.type_name, packed.size);
  }
  record.entry = packed.entry;
}

/// Adds the layouts and checksums, which are one JSON text in the metadata.
void parse_our_metadata(Header& header) {
  std::vector<Record>& records = header.records;
  constexpr const char* what = "Oarlock's metadata";
  const JsonDocument ours = parse_object(header.metadata.at(our_key), what);
  const Fields top(ours.root, what);
  const Index version = top.size("version");
  if (version < 1 || version > newest_file_version) {
    fail(ErrorCode::unsupported, "the file's version is {}, but this release reads versions 1 to {}{}",
         version, newest_file_version, version > newest_file_version ? "; it needs a newer Oarlock" : "");
  }
  check_header(ours.root, header);
  header.metadata.erase(our_key);
  const json& tensors = top.object("tensors");
  if (tensors.size() != records.size())
    refuse("is inconsistent: it has {} tensors, but {} lists {}", records.size(), what, tensors.size());
  for (Record& record : records) {
    const std::string owner = "tensor " + shown(record.entry.name);
    const auto description = tensors.find(record.entry.name);
    if (description == tensors.end()) refuse("is inconsistent: {} lacks {}", what, owner);
    const Fields fields(*description, owner);
    const std::string digits = fields.string("xxh3");
    const char* end = digits.data() + digits.size();
    std::uint64_t checksum = 0;
    if (digits.size() != checksum_digits || std::from_chars(digits.data(), end, checksum, 16).ptr != end)
      refuse("{} is malformed: xxh3 must be 16 hexadecimal digits", owner);
    record.checksum = checksum;
    if (description->contains("storage")) parse_layout(fields, owner, version, record);
  }
}

/// With zeros for the header's checksum.
std::string format_our_metadata(const std::vector<Record>& records) {
  Index version = 1;
  for (const Record& record : records) {
    if (record.entry.layout) version = std::max(version, file_version_of(*record.entry.layout));
  }
  Members tensors;
  for (const Record& record : records) {
    const ModelEntry& entry = record.entry;
    Members ours;
    ours["xxh3"] = text(R"("{:016x}")", record.checksum.value_or(0));
    if (entry.layout) {
      ours["storage"] = json_string(name_of(entry.layout->storage));
      ours["shape"] = json_list(entry.shape);
      ours["group_size"] = std::to_string(entry.layout->group_size);
      ours["zero_points"] = entry.layout->has_zero_points ? "true" : "false";
    }
    if (entry.layout && version >= 2) {
      ours["scale_type"] = json_string(name_of(entry.layout->scale_type));
      ours["offsets"] = entry.layout->has_offsets ? "true" : "false";
    }
    if (const KernelLayout kernel = entry.layout ? entry.layout->kernel : KernelLayout(); kernel.axes() > 0) {
      ours["kernel"] = json_list({kernel.shape.begin(), kernel.shape.begin() + kernel.axes()});
      ours["groups"] = std::to_string(kernel.groups);
      ours["transposed"] = kernel.is_transposed ? "true" : "false";
    }
    tensors[entry.name] = json_object(ours);
  }
  return text(R"({}{:016x}","tensors":{},"version":{}}})", header_checksum_start, 0, json_object(tensors),
              version);
}

}  // namespace

int bits_in(std::string_view type_name) {
  const auto* type = std::ranges::find(types, type_name, &Type::name);
  return type == types.end() ? 0 : type->bits;
}

Record packed_record(const std::string& name, const PackedLayout& layout) {
  // Apart from the braces: g++ 12 destroys a nested aggregate twice if a later initialiser throws.
  const auto size = round_up(static_cast<Index>(packed_size(layout)), cache_line);
  return {{name, "U8", {}, {layout.outputs, layout.inputs}, layout}, size};
}

Record plain_record(const std::string& name, DType dtype, const std::vector<Index>& shape) {
  const auto* type = std::ranges::find(types, dtype, &Type::dtype);
  if (type == types.end())
    fail(ErrorCode::unsupported, "save: {} is {}, which safetensors cannot hold", shown(name), dtype);
  Index size = 0;
  if (std::ranges::count(shape, 0) == 0 && __builtin_mul_overflow(elements_in(shape), bytes_of(dtype), &size))
    fail(ErrorCode::overflow, "save: the size of {} overflows 64 bits", shown(name));
  return {{name, std::string(type->name), dtype, shape}, size};
}

Header parse_header(const File& file) {
  const std::string source = header_text(file);
  const Index start = length_bytes + std::ssize(source);
  const Extent data{start, file.size() - start};
  const JsonDocument document = parse_object(source, "the header");
  Header header;
  for (const auto& [name, value] : document.root.get_ref<const json::object_t&>()) {
    if (name != metadata_key) {
      header.records.push_back(parse_record(name, value, data));
    } else if (!value.is_null()) {
      header.metadata = parse_strings(value, "the metadata");
    }
  }
  check_coverage(header.records, data);
  if (header.metadata.contains(our_key)) {
    parse_our_metadata(header);
    return header;
  }
  for (const auto& [key, value] : header.metadata) {
    if (value.starts_with(header_checksum_start))
      refuse("the header is damaged: Oarlock's metadata is under the key {}", shown(key));
  }
  return header;
}

bool is_written_by_oarlock(const File& file) {
  const Header header = parse_header(file);
  // Only Oarlock's files have checksums. One with no tensors has nothing to lose.
  return header.records.empty() || header.records.front().checksum.has_value();
}

std::string format_header(const Header& header) {
  if (header.metadata.contains(our_key))
    fail(ErrorCode::invalid_argument, "save: the metadata key '{}' is reserved", our_key);
  Members object, metadata;
  Index offset = 0;
  for (const Record& record : header.records) {
    const std::string& name = record.entry.name;
    if (name == metadata_key)
      fail(ErrorCode::invalid_argument, "save: the name '{}' is reserved", metadata_key);
    if (object.contains(name))
      fail(ErrorCode::invalid_argument, "save: the name {} is given twice", shown(name));
    object[name] = text(R"({{"data_offsets":[{},{}],"dtype":{},"shape":{}}})", offset, offset + record.size,
                        json_string(record.entry.type_name), json_list(shape_in_file(record)));
    offset += record.size;
  }
  Metadata texts = header.metadata;
  std::string& ours = texts[our_key] = format_our_metadata(header.records);
  ours.replace(header_checksum_start.size(), checksum_digits, header_checksum(header.records, texts));
  for (const auto& [key, value] : texts) metadata[key] = json_string(value);
  object[metadata_key] = json_object(metadata);

  std::string result = std::string(length_bytes, '\0') + json_object(object);
  result.resize(static_cast<std::size_t>(round_up(std::ssize(result), cache_line)), ' ');
  const Index length = std::ssize(result) - length_bytes;
  if (length > largest_header)
    fail(ErrorCode::unsupported, "save: the header would have {} bytes, past the limit of {}", length,
         largest_header);
  if (const std::string_view written = std::string_view(result).substr(length_bytes);
      has_too_many_brackets(written))
    fail(ErrorCode::unsupported, "save: the header would have more than {} opening brackets",
         most_brackets(written));
  std::memcpy(result.data(), &length, length_bytes);
  return result;
}

std::map<std::string, std::string> parse_index(const File& file) {
  refuse_lookalikes(file.text(0, telling_bytes));
  if (file.size() > largest_header)
    refuse("the index has {} bytes, past the limit of {}", file.size(), largest_header);
  const JsonDocument index = parse_object(file.text(0, file.size()), "the index");
  if (!index.root.contains("weight_map")) refuse("is not the index of a sharded model: it has no weight_map");
  return parse_strings(index.root["weight_map"], "weight_map");
}

}  // namespace oarlock::io
