#include "core/text.hpp"
#include "io/writer.hpp"
#include "oarlock/model.hpp"

namespace oarlock {
namespace {

io::Record record_for(const SaveItem& item) {
  if (item.weight == nullptr && !item.tensor)
    fail(ErrorCode::invalid_argument, "save: {} is not given", io::shown(item.name));
  if (const Place place = item.weight != nullptr ? item.weight->place() : item.tensor.place();
      !place.is_cpu())
    fail(ErrorCode::place_mismatch, "save: {} is on {} but must be on cpu", io::shown(item.name), place);
  if (item.weight == nullptr)
    return io::plain_record(item.name, item.tensor.dtype(),
                            {item.tensor.shape().begin(), item.tensor.shape().end()});
  if (item.weight->layout().version != packed_layout_version) {
    fail(ErrorCode::unsupported, "save: {} is in a vendor's format, which means nothing outside this process",
         io::shown(item.name));
  }
  return io::packed_record(item.name, item.weight->layout());
}

void write_tensor(const ConstView& tensor, io::EntryWriter& writer) {
  if (!tensor.is_contiguous()) return write_tensor(Tensor::copy_of(tensor), writer);
  writer.append({static_cast<const std::byte*>(tensor.data()),
                 static_cast<std::size_t>(tensor.size()) * size_of(tensor.dtype())});
}

}  // namespace

void save(const std::string& path, const std::vector<SaveItem>& items, const Metadata& metadata) {
  io::Header header{{}, metadata};
  std::map<std::string_view, const SaveItem*> by_name;
  for (const SaveItem& item : items) {
    header.records.push_back(record_for(item));
    by_name[item.name] = &item;
  }
  io::write_model(path, std::move(header), [&](const ModelEntry& entry, io::EntryWriter& writer) {
    const SaveItem& item = *by_name.at(entry.name);
    if (item.weight != nullptr) return writer.append(item.weight->bytes());
    write_tensor(item.tensor, writer);
  });
}

}  // namespace oarlock
