// Whatever the bytes, the reader either refuses them with an `Error` or gives entries that can be used.

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "io/model_state.hpp"
#include "io/safetensors/header.hpp"
#include "io/safetensors/quantization_config.hpp"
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
  const Index size = io::state_in(model).source_of(entry).record.size;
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
  if (!traits_of(weight.storage()).is_integer) return;
  linear(Tensor::zeros(DType::f32, {2, entry.shape[1]}), weight, y,
         {.arithmetic = traits_of(weight.storage()).arithmetic});
}

void read_model(const std::shared_ptr<const io::File>& file) {
  const Model model = io::model_of(file);
  const auto use_all = [&](const Model& opened) {
    for (const ModelEntry& entry : opened.entries()) {
      const io::Extent stored = io::state_in(opened).source_of(entry).record.stored;
      require(stored.offset >= 0 && stored.offset + stored.size <= file->size());
      may_refuse([&] { use(opened, entry); });
    }
  };
  use_all(model);
  if (std::ranges::any_of(model.entries(), [](const ModelEntry& entry) { return !entry.scheme.empty(); }))
    may_refuse([&] { use_all(io::import_quantized(model)); });
  io::state_in(model).verify(false);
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
  const auto file = std::make_shared<const io::File>("fuzz", std::as_bytes(std::span(data, size)));
  may_refuse([&] { read_model(file); });
  may_refuse([&] { io::parse_index(*file); });
  may_refuse([&] { io::parse_quantization_config({{"config.json", file->text(0, file->size())}}); });
  return 0;
}
