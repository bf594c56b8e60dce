#include "streams.hpp"

#include <map>
#include <utility>

#include "array.hpp"

namespace oarlock::python {
namespace {

thread_local std::map<int, std::shared_ptr<Writes>> writes_by_device;

}  // namespace

std::shared_ptr<Writes> Writes::current(int device) {
  std::shared_ptr<Writes>& writes = writes_by_device[device];
  if (!writes) writes = std::make_shared<Writes>(device, current_stream());
  return writes;
}

void Writes::end_current() {
  for (const auto& [device, writes] : std::exchange(writes_by_device, {})) {
    // The default stream lasts for ever.
    if (writes->stream_ != nullptr && writes.use_count() > 1)
      writes->end_.emplace(writes->on(writes->stream_));
  }
}

void Writes::precede(void* consumer) const {
  // A new stream may have the address of one that has ended.
  if (end_) return end_->precede(on(consumer));
  if (consumer != stream_) cuda::wait_for(on(stream_), on(consumer));
}

View lend_statuses(Place place, const Dims& shape) {
  constexpr std::size_t most_streams = 64;
  thread_local std::map<std::pair<int, void*>, Tensor> kept;
  if (kept.size() > most_streams) kept.clear();
  Tensor& memory = kept[{place.device, current_stream()}];
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count *= length;
  if (!memory.view() || memory.size() < count) memory = Tensor(DType::i32, {count}, place);
  return {memory.data(), DType::i32, shape, place};
}

}  // namespace oarlock::python
