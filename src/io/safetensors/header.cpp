#include "io/safetensors/header.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <limits>
#include <sstream>

#include "core/dtypes.hpp"
#include "core/text.hpp"
#include "io/safetensors/json_document.hpp"

namespace oarlock::io {
namespace {

using nlohmann::json;
using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little, "files are read in place");

constexpr std::size_t length_bytes = 8;
constexpr const char* metadata_key = "__metadata__";
constexpr const char* our_key = "oarlock";
constexpr Index newest_version = 2;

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
  if (file.substr(0, 32).find("version https://git-lfs") != std::string_view::npos)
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

std::string_view header_text(std::string_view file) {
  std::uint64_t length = std::numeric_limits<std::uint64_t>::max();
  if (file.size() >= length_bytes) std::memcpy(&length, file.data(), length_bytes);
  // A length can begin like a pickle, so only a file with no sound length is taken for something else.
  if (length > largest_header) {
    refuse_lookalikes(file);
    if (file.size() <= length_bytes) refuse("is cut off: it has only {} bytes", file.size());
    if (file[length_bytes] != '{') refuse("is not a safetensors file");
    refuse("the header has {} bytes, past the limit of {}", length, largest_header);
  }
  if (length > file.size() - length_bytes)
    refuse("is cut off: it has {} bytes, but its header alone takes {}", file.size(), length + length_bytes);
  return file.substr(length_bytes, length);
}

/// Each opening bracket can cost the parser 80 bytes. No header of tensors alone has this many.
constexpr std::ptrdiff_t most_brackets = largest_header / 16;

bool has_too_many_brackets(std::string_view source) {
  return std::ranges::count(source, '[') + std::ranges::count(source, '{') > most_brackets;
}

JsonDocument parse_object(std::string_view source, const char* what) {
  if (has_too_many_brackets(source)) refuse("{} has more than {} opening brackets", what, most_brackets);
  try {
    // Only a stream is parsed straight into a value of the caller's. It stops at the value's end.
    JsonDocument document;
    std::istringstream stream{std::string(source)};
    stream >> document.root;
    const std::size_t extra =
        source.find_first_not_of(" \t\r\n\0"sv, stream.rdbuf()->pubseekoff(0, std::ios::cur));
    if (document.root.is_object() && extra == std::string_view::npos) return document;
    if (document.root.is_object())
      refuse("{} is malformed: it is not valid JSON in UTF-8 at its byte {}", what, extra + 1);
  } catch (const json::parse_error& error) {
    refuse("{} is malformed: it is not valid JSON in UTF-8 at its byte {}", what, error.byte);
  } catch (const json::out_of_range&) {
    refuse("{} is malformed: it has a number that is out of range", what);
  }
  refuse("{} is malformed: it is not a JSON object", what);
}

/// The members of a JSON object, each checked for its type.
class Fields {
 public:
  Fields(const json& object, std::string owner) : object_(object), owner_(std::move(owner)) {}

  const json& object(const char* key) const { return member(key, json::value_t::object, "an object"); }
  bool flag(const char* key) const { return member(key, json::value_t::boolean, "true or false"); }
  std::string string(const char* key) const { return member(key, json::value_t::string, "a string"); }
  Index size(const char* key) const {
    return checked_size(key, member(key, json::value_t::number_unsigned, "a whole number, not negative"));
  }
  std::vector<Index> sizes(const char* key, std::optional<std::size_t> count = {}) const {
    std::vector<Index> result;
    for (const json& value : member(key, json::value_t::array, "a list"))
      result.push_back(checked_size(key, value));
    if (count && result.size() != *count)
      refuse("{} is malformed: {} must have {} numbers", owner_, key, *count);
    return result;
  }

 private:
  const json& member(const char* key, json::value_t type, const char* expected) const {
    const auto found = object_.find(key);
    if (found == object_.end() || found->type() != type)
      refuse("{} is malformed: it needs {}, as {}", owner_, key, expected);
    return *found;
  }

  Index checked_size(const char* key, const json& value) const {
    if (!value.is_number_unsigned() || value.get<std::uint64_t>() >> 63 != 0)
      refuse("{} is malformed: {} takes whole numbers from 0 to 2^63 - 1", owner_, key);
    return value;
  }

  const json& object_;
  std::string owner_;
};

Record parse_record(const std::string& name, const json& description, Bytes data) {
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
  if (offsets[1] > std::ssize(data))
    refuse("is cut off: {} ends {} bytes past the end of the file", owner, offsets[1] - std::ssize(data));
  const Bytes bytes = data.subspan(static_cast<std::size_t>(offsets[0]), static_cast<std::size_t>(size));
  return {{name, type_name, type->dtype, shape, {}, bytes}, size};
}

/// Every byte of the data belongs to exactly one tensor, as the format demands.
void check_coverage(std::vector<Record>& records, Bytes data) {
  std::ranges::sort(records, {}, [](const Record& record) {
    return std::pair(record.entry.bytes.data(), record.entry.bytes.size());
  });
  const std::byte* next = data.data();
  for (const Record& record : records) {
    if (record.entry.bytes.data() != next) {
      refuse(
          "is inconsistent: tensor {} {}", shown(record.entry.name),
          record.entry.bytes.data() < next ? "overlaps another" : "follows bytes that belong to no tensor");
    }
    next += record.size;
  }
  if (const Index extra = data.data() + data.size() - next; extra != 0)
    refuse("is inconsistent: {} bytes follow the last tensor", extra);
}

/// The first version of the file format that can hold it.
Index version_for(const PackedLayout& layout) {
  return layout.storage > Storage::int4 || layout.scale_type != ScaleType::f32 || layout.has_offsets ? 2 : 1;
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

void parse_layout(const Fields& fields, const std::string& owner, Index version, Record& record) {
  const std::vector<Index> shape = fields.sizes("shape", 2);
  PackedLayout layout{parse_choice(fields, "storage", Storage::f64, owner), shape[0], shape[1],
                      fields.size("group_size"), fields.flag("zero_points")};
  if (version >= 2) {
    layout.scale_type = parse_choice(fields, "scale_type", ScaleType::f32, owner);
    layout.has_offsets = fields.flag("offsets");
  }
  if (version_for(layout) > version)
    refuse("{} is inconsistent: version {} has no {}", owner, version, name_of(layout.storage));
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
  packed.entry.bytes = record.entry.bytes;
  record.entry = packed.entry;
}

/// Adds the layouts and checksums, which are one JSON text in the metadata.
void parse_our_metadata(const std::string& source, std::vector<Record>& records) {
  constexpr const char* what = "Oarlock's metadata";
  const JsonDocument ours = parse_object(source, what);
  const Fields top(ours.root, what);
  const Index version = top.size("version");
  if (version < 1 || version > newest_version) {
    fail(ErrorCode::unsupported, "the file's version is {}, but this release reads versions 1 to {}{}",
         version, newest_version, version > newest_version ? "; it needs a newer Oarlock" : "");
  }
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
    if (digits.size() != 16 || std::from_chars(digits.data(), end, checksum, 16).ptr != end)
      refuse("{} is malformed: xxh3 must be 16 hexadecimal digits", owner);
    record.checksum = checksum;
    if (description->contains("storage")) parse_layout(fields, owner, version, record);
  }
}

Metadata parse_strings(const json& object, const char* what) {
  if (!object.is_object()) refuse("{} is malformed: it is not a JSON object", what);
  Metadata strings;
  for (const auto& [key, value] : object.get_ref<const json::object_t&>()) {
    if (!value.is_string()) refuse("{} is malformed: the value of {} is not a string", what, shown(key));
    strings.emplace(key, value.get<std::string>());
  }
  return strings;
}

// The header is written as text, with no tree: see `JsonDocument`.

std::string json_string(std::string_view words) {
  try {
    return json(words).dump();
  } catch (const json::type_error&) {
    fail(ErrorCode::invalid_argument, "save: names and metadata must be UTF-8");
  }
}

std::string json_list(const std::vector<Index>& numbers) {
  std::string result;
  for (const Index number : numbers) result += (result.empty() ? "" : ",") + std::to_string(number);
  return '[' + result + ']';
}

/// The values are JSON already.
using Members = std::map<std::string, std::string>;

std::string json_object(const Members& members) {
  std::string result;
  for (const auto& [key, value] : members)
    result += text("{}{}:{}", result.empty() ? "" : ",", json_string(key), value);
  return '{' + result + '}';
}

}  // namespace

int bits_in(std::string_view type_name) {
  const auto* type = std::ranges::find(types, type_name, &Type::name);
  return type == types.end() ? 0 : type->bits;
}

Record packed_record(const std::string& name, const PackedLayout& layout) {
  // Apart from the braces: g++ 12 destroys a nested aggregate twice if a later initialiser throws.
  const auto size = round_up(static_cast<Index>(packed_size(layout)), cache_line);
  return {{name, "U8", {}, {layout.outputs, layout.inputs}, layout, {}}, size};
}

Record plain_record(const std::string& name, DType dtype, const std::vector<Index>& shape) {
  const auto* type = std::ranges::find(types, dtype, &Type::dtype);
  if (type == types.end())
    fail(ErrorCode::unsupported, "save: {} is {}, which safetensors cannot hold", shown(name), dtype);
  Index size = 0;
  if (std::ranges::count(shape, 0) == 0 && __builtin_mul_overflow(elements_in(shape), bytes_of(dtype), &size))
    fail(ErrorCode::overflow, "save: the size of {} overflows 64 bits", shown(name));
  return {{name, std::string(type->name), dtype, shape, {}, {}}, size};
}

Header parse_header(Bytes file) {
  const std::string_view source = header_text(as_text(file));
  const Bytes data = file.subspan(length_bytes + source.size());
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
  if (const auto ours = header.metadata.extract(our_key)) parse_our_metadata(ours.mapped(), header.records);
  return header;
}

std::string format_header(const Header& header) {
  if (header.metadata.contains(our_key))
    fail(ErrorCode::invalid_argument, "save: the metadata key '{}' is reserved", our_key);
  Members object, tensors, metadata;
  Index offset = 0;
  Index version = 1;
  for (const Record& record : header.records) {
    if (record.entry.layout) version = std::max(version, version_for(*record.entry.layout));
  }
  for (const auto& [entry, size, checksum, convert] : header.records) {
    if (entry.name == metadata_key)
      fail(ErrorCode::invalid_argument, "save: the name '{}' is reserved", metadata_key);
    if (object.contains(entry.name))
      fail(ErrorCode::invalid_argument, "save: the name {} is given twice", shown(entry.name));
    object[entry.name] =
        text(R"({{"data_offsets":[{},{}],"dtype":{},"shape":{}}})", offset, offset + size,
             json_string(entry.type_name), json_list(entry.layout ? std::vector{size} : entry.shape));
    offset += size;
    Members ours;
    ours["xxh3"] = text(R"("{:016x}")", checksum.value_or(0));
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
    tensors[entry.name] = json_object(ours);
  }
  for (const auto& [key, value] : header.metadata) metadata[key] = json_string(value);
  metadata[our_key] = json_string(text(R"({{"tensors":{},"version":{}}})", json_object(tensors), version));
  object[metadata_key] = json_object(metadata);

  std::string result = std::string(length_bytes, '\0') + json_object(object);
  result.resize(static_cast<std::size_t>(round_up(std::ssize(result), cache_line)), ' ');
  const std::uint64_t length = result.size() - length_bytes;
  if (length > largest_header)
    fail(ErrorCode::unsupported, "save: the header would have {} bytes, past the limit of {}", length,
         largest_header);
  if (has_too_many_brackets(result))
    fail(ErrorCode::unsupported, "save: the header would have more than {} opening brackets", most_brackets);
  std::memcpy(result.data(), &length, length_bytes);
  return result;
}

std::map<std::string, std::string> parse_index(Bytes file) {
  refuse_lookalikes(as_text(file));
  if (file.size() > largest_header)
    refuse("the index has {} bytes, past the limit of {}", file.size(), largest_header);
  const JsonDocument index = parse_object(as_text(file), "the index");
  if (!index.root.contains("weight_map")) refuse("is not the index of a sharded model: it has no weight_map");
  return parse_strings(index.root["weight_map"], "weight_map");
}

bool suits_metadata(Bytes file) {
  return file.size() <= largest_header / 32 && nlohmann::json::accept(as_text(file));
}

QuantizationConfig parse_config(Bytes file) {
  constexpr const char* what = "the configuration";
  if (file.size() > largest_header)
    refuse("{} has {} bytes, past the limit of {}", what, file.size(), largest_header);
  const JsonDocument document = parse_object(as_text(file), what);
  const auto nested = document.root.find("quantization_config");
  const json& settings = nested != document.root.end() ? *nested : document.root;
  const auto has = [&](const char* key) { return settings.contains(key) && !settings[key].is_null(); };
  const Fields fields(settings, what);
  QuantizationConfig config;
  for (const char* key : {"format", "checkpoint_format"}) {
    if (has(key)) config.format = fields.string(key);
  }
  if (has("weight_block_size")) {
    const std::vector<Index> block = fields.sizes("weight_block_size", 2);
    config.block = {block[0], block[1]};
  }
  return config;
}

std::string shown(std::string_view name) {
  constexpr std::size_t longest = 200;
  const std::string start = std::string(name.substr(0, longest)) + (name.size() > longest ? "..." : "");
  return json(start).dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace oarlock::io
