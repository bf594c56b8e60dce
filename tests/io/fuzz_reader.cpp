// Whatever the bytes, the reader either refuses them with an `Error` or gives entries that can be used.

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "io/model_state.hpp"
#include "io/safetensors/header.hpp"
#include "io/safetensors/schemes.hpp"
#include "oarlock/error.hpp"
#include "oarlock/linear.hpp"

namespace {

using namespace oarlock;

void require(bool holds) {
  if (!holds) std::abort();
}

template <class Call>
void may_refuse(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    require(std::strchr(error.what(), '\n') == nullptr);
  }
}

void use(const Model& model, const ModelEntry& entry) {
  const Index size = detail::ModelAccess::state(model)->source_of(entry).record.size;
  if (!entry.layout) {
    const ConstView tensor = model.tensor(entry.name);
    require(tensor.size() * static_cast<Index>(size_of(tensor.dtype())) == size);
    require(model.read(entry.name).shape() == tensor.shape());
    return;
  }
  const PackedWeight weight = model.weight(entry.name);
  require(std::ssize(weight.bytes()) <= size);
  if (entry.shape[0] > 4096 || entry.shape[1] > 4096) return;  // An empty weight can claim any length.
  require(model.read(entry.name).shape() == weight.shape());
  Tensor y(weight.dtype(), {2, entry.shape[0]});
  linear(Tensor::zeros(weight.dtype(), {2, entry.shape[1]}), weight, y);
}

void read_model(io::Bytes bytes) {
  const Model model = io::model_of({"fuzz", bytes, {}});
  const auto use_all = [&](const Model& opened) {
    for (const ModelEntry& entry : opened.entries()) {
      require(entry.bytes.data() >= bytes.data() &&
              entry.bytes.data() + entry.bytes.size() <= bytes.data() + bytes.size());
      may_refuse([&] { use(opened, entry); });
    }
  };
  use_all(model);
  if (std::ranges::any_of(model.entries(), [](const ModelEntry& entry) { return !entry.scheme.empty(); }))
    may_refuse([&] { use_all(io::import_quantized(model)); });
  detail::ModelAccess::state(model)->verify();
}

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

/// On safetensors, most turns change the header alone and then mend its length, which blind changes would
/// nearly always break.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  std::uint64_t length = 0;
  if (size > sizeof length) std::memcpy(&length, data, sizeof length);
  if (seed % 4 == 0 || length == 0 || length > size - sizeof length || size > capacity)
    return LLVMFuzzerMutate(data, size, capacity);
  std::uint8_t* header = data + sizeof length;
  const std::vector<std::uint8_t> rest(header + length, data + size);
  length = LLVMFuzzerMutate(header, length, capacity - sizeof length - rest.size());
  std::memcpy(data, &length, sizeof length);
  return static_cast<std::size_t>(std::copy(rest.begin(), rest.end(), header + length) - data);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const io::Bytes bytes = std::as_bytes(std::span(data, size));
  may_refuse([&] { read_model(bytes); });
  may_refuse([&] { io::parse_index(bytes); });
  return 0;
}
