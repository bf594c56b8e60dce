#include "io/writer.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.hpp"

namespace oarlock::io {

void EntryWriter::append(Bytes bytes) {
  checksum_.add(bytes);
  file_.write_at(offset_, bytes);
  offset_ += std::ssize(bytes);
}

void write_model(const std::string& path, Header header,
                 const std::function<void(const ModelEntry&, EntryWriter&)>& write_entry) {
  // The format allows no gaps. With the widest alignment first, none is needed.
  std::ranges::sort(header.records, {}, [](const Record& record) {
    const ModelEntry& entry = record.entry;
    return std::pair(entry.layout ? -cache_line * 8 : -bits_in(entry.type_name),
                     std::string_view(entry.name));
  });
  Index offset = std::ssize(format_header(header));

  Replacement file(path);
  for (Record& record : header.records) {
    EntryWriter writer(file, offset);
    write_entry(record.entry, writer);
    offset += record.size;
    if (record.entry.layout) {
      static constexpr std::array<std::byte, cache_line> zeros{};
      writer.append(std::span(zeros).first(static_cast<std::size_t>(-writer.offset() & (cache_line - 1))));
    }
    if (writer.offset() != offset)
      fail(ErrorCode::io, "{}: tensor {} changed its size while it was written", path,
           shown(record.entry.name));
    record.checksum = writer.checksum();
  }
  const std::string start = format_header(header);
  file.write_at(0, std::as_bytes(std::span(start)));
  file.commit();
}

}  // namespace oarlock::io
