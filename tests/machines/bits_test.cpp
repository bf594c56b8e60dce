// The bits that are part of the release. Other tests show that they are right; these, that every instruction
// set, compiler and later version gives the same ones. A digest here must never change.

#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "machines/digest.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

/// The bytes of the results of every activation, with rows that reach from subnormal numbers to the
/// activations' tails.
std::string results_of(const PackedWeight& weight, Arithmetic arithmetic, const Context& context) {
  const Index outputs = weight.shape()[0], inputs = weight.shape()[1];
  const Tensor bias = random_tensor(weight.dtype(), {outputs}, 2);
  std::string bytes;
  for (const Index rows : {1, 3, 14}) {
    Values values = random_values(rows * inputs, 3);
    for (Index i = 0; i < rows * inputs; ++i)
      values[i] = std::ldexp(values[i], i / inputs == 13 ? -130 : static_cast<int>(i / inputs) - 6);
    const Tensor x = tensor_of(weight.dtype(), {rows, inputs}, values);
    const auto record = [&](const LinearOptions& options) {
      Tensor y = random_tensor(weight.dtype(), {rows, outputs}, 4);
      linear(x, weight, y, options, context);
      bytes += bytes_in(y);
    };
    record({.arithmetic = arithmetic});
    for (int activation = 0; activation <= static_cast<int>(Activation::sigmoid); ++activation) {
      record({.bias = bias,
              .activation = static_cast<Activation>(activation),
              .alpha = 0.7,
              .beta = -0.3,
              .arithmetic = arithmetic});
    }
  }
  return bytes;
}

struct Layer {
  const char* name;
  PackOptions options;
  const char* digest;
  Arithmetic arithmetic = Arithmetic::full;
};

// `Arithmetic::bf16` is not here: it promises the same bits only on one kind of CPU.
const Layer layers[] = {
    {"f64", {Storage::f64}, "b81e7cbb1e580ced"},
    {"f32", {Storage::f32}, "a2881fe5370b94de"},
    {"bf16", {Storage::bf16}, "dc782f6280c55a3c"},
    {"f16", {Storage::f16}, "1fd8fc3c7eb14438"},
    {"int8", {Storage::int8, -1}, "856eb4937286dd5d"},
    {"int8 in groups", {Storage::int8, 64}, "e2e9a2e4bd6bf82f"},
    {"int8 arithmetic", {Storage::int8, -1}, "29e8a1a916e6e311", Arithmetic::int8},
    {"int4", {Storage::int4}, "bafcb3594ac1aa67"},
};

/// It has an edge panel, and crosses two blocks of the sum.
PackedWeight weight_for(const Layer& layer, const Context& context) {
  const DType dtype = layer.options.storage == Storage::f64 ? DType::f64 : DType::f32;
  return pack(random_tensor(dtype, {83, 1101}, 1), layer.options, context);
}

/// The file as release 0.2 wrote it, before headers had a checksum.
std::string without_header_checksum(const std::string& file) {
  Index length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const std::size_t data = sizeof length + length;
  std::string header = file.substr(0, data);
  const std::size_t field = header.find(R"(\"header_xxh3)");
  header.erase(field, header.find(',', field) + 1 - field);
  header.erase(header.find_last_not_of(' ') + 1);
  header.resize(round_up(std::ssize(header), 64), ' ');
  length = std::ssize(header) - Index{sizeof length};
  std::memcpy(header.data(), &length, sizeof length);
  return header + file.substr(data);
}

OARLOCK_TEST_ON_EACH_ISA(Bits);

TEST_P(Bits, OfLinearAreTheStoredOnes) {
  for (const Layer& layer : layers)
    EXPECT_EQ(digest_of(results_of(weight_for(layer, context), layer.arithmetic, on(2))), layer.digest)
        << layer.name;
}

TEST_P(Bits, OfLinearOnTheStoredFileAreTheStoredOnes) {
  const Model model = load(VERSION_1_FILE, {.verify = true});
  std::string bytes;
  for (const ModelEntry& entry : model.entries()) {
    if (entry.layout) bytes += results_of(model.weight(entry.name), Arithmetic::full, context);
  }
  EXPECT_EQ(digest_of(bytes), "6879b888438f9e8b");
}

TEST_P(Bits, OfAPackedFileAreTheStoredOnes) {
  std::vector<PackedWeight> weights;
  weights.reserve(std::size(layers));
  std::vector<SaveItem> items;
  for (const Layer& layer : layers)
    items.emplace_back(layer.name, weights.emplace_back(weight_for(layer, context)));
  const std::string path = std::filesystem::temp_directory_path() / text("oarlock-bits-{}", getpid());
  save(path, items);
  const std::string file = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  EXPECT_EQ(digest_of(without_header_checksum(file)), "aaaf1541462e765a");
  EXPECT_EQ(digest_of(file), "1452d95734366612");
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace oarlock::test
