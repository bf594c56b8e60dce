// Our product on a weight that ggml has quantized and written, opened as any GGUF file is.

#include <gguf.h>
#include <unistd.h>

#include <filesystem>

#include "ggml_weights.hpp"
#include "oarlock/oarlock.hpp"
#include "oarlock_copies.hpp"

namespace bench {
namespace {

using namespace oarlock;

PackedWeight through_a_file(std::vector<char>& bytes, ggml_type type, const ProductData& d) {
  const std::shared_ptr<ggml_context> context(
      ggml_init({.mem_size = ggml_tensor_overhead(), .mem_buffer = nullptr, .no_alloc = true}), ggml_free);
  ggml_tensor* tensor = ggml_set_name(ggml_new_tensor_2d(context.get(), type, d.k, d.n), "weight");
  tensor->data = bytes.data();
  const std::shared_ptr<gguf_context> file(gguf_init_empty(), gguf_free);
  gguf_add_tensor(file.get(), tensor);
  const auto path = std::filesystem::temp_directory_path() / ("bench-" + std::to_string(getpid()) + ".gguf");
  if (!gguf_write_to_file(file.get(), path.c_str(), false))
    throw std::runtime_error("cannot write " + path.string());
  PackedWeight weight = load(path).weight("weight");
  std::filesystem::remove(path);
  return weight;
}

Trial packed(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  const ggml_type type = ggml_type_named(wanted.word("file_type"));
  std::vector<char> bytes = quantize_weight(*data, type);
  const ConstView x = view(data->a<float>(), {data->m, data->k});
  const View y = view(data->c<float>(), {data->m, data->n});
  LinearOptions options;
  options.arithmetic = Arithmetic::int8;
  auto weights = copies_for(wanted, *data, [&] { return through_a_file(bytes, type, *data); });
  return trial_of(
      data, {in_rotation(std::move(weights), [=](const PackedWeight* w) { linear(x, *w, y, options); })});
}

const Operation operation("packed", packed);

}  // namespace

std::string about() {
  return "Oarlock " + std::string(version()) + ", " + std::string(name_of(Context().isa()));
}

}  // namespace bench
