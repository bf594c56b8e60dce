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
#include "support/described_machine.hpp"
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

PackedWeight random_weight(const PackOptions& options, const Dims& shape, unsigned seed,
                           const Context& context) {
  const DType dtype = options.storage == Storage::f64 ? DType::f64 : DType::f32;
  return pack(random_tensor(dtype, shape, seed), options, context);
}

/// It has an edge panel, and crosses two blocks of the sum.
PackedWeight weight_for(const Layer& layer, const Context& context) {
  return random_weight(layer.options, {83, 1101}, 1, context);
}

/// A storage in an arithmetic, with a digest for each of the next three functions.
struct Pairing {
  const char* name;
  PackOptions options;
  Arithmetic arithmetic;
  const char *of_line_ends, *of_extremes, *of_shared_inputs;
};

const Pairing pairings[] = {
    {"f64", {Storage::f64}, Arithmetic::full, "5e416760b63685a3", "b9717777e23a0df0", "74a8e2d6ff3f9c23"},
    {"f32", {Storage::f32}, Arithmetic::full, "8230ff9bab8b554f", "42e29cf8faf8afcf", "8fd7e22e2860532a"},
    {"bf16", {Storage::bf16}, Arithmetic::full, "36c45967d5d4b2d6", "bf4d261ea38fd5ca", "4363747afb948ac0"},
    {"f16", {Storage::f16}, Arithmetic::full, "768227994170649d", "afc218d4b473aa7a", "26f1d19602ab0d12"},
    {"int16", {Storage::int16}, Arithmetic::full, "0bc44c74b78cdf16", "253ea22a6a35c080", "021245e3c7550b4e"},
    {"int8",
     {Storage::int8, -1},
     Arithmetic::full,
     "64aeaaf0bbb29e90",
     "c6484c3105319554",
     "30fa7806c9532604"},
    {"int8 in groups",
     {Storage::int8},
     Arithmetic::full,
     "6eaf03c951a0d20a",
     "5b47820e4867db79",
     "9c7f8c2a5849dc63"},
    {"int6", {Storage::int6}, Arithmetic::full, "dca61b0fa0251e3f", "164d6368fef63eaf", "7c569b8d4a4ff1d7"},
    {"int4", {Storage::int4}, Arithmetic::full, "20f32260a8db9701", "007868e66a3c799a", "fc629acb2c08df47"},
    {"int16 arithmetic",
     {Storage::int16},
     Arithmetic::int16,
     "fafcd510cf64622a",
     "69113afc18b57bdf",
     "f5386c4ad74c087b"},
    {"int8 arithmetic",
     {Storage::int8, -1},
     Arithmetic::int8,
     "19cf7092fd2285e5",
     "ababa6400a46ae25",
     "fbc1f83c98059763"},
    {"int8 arithmetic in groups",
     {Storage::int8},
     Arithmetic::int8,
     "68de474c0dbae133",
     "0a28b373282a234f",
     "3bced326a3c96105"},
    {"int8 arithmetic on int6",
     {Storage::int6},
     Arithmetic::int8,
     "369b3a2f812ef66b",
     "54ace2ed8bb92ee0",
     "dba58783df58a7de"},
    {"int8 arithmetic on int4",
     {Storage::int4},
     Arithmetic::int8,
     "86a8c7958367ed3e",
     "06700610e6e51345",
     "ffc989bf9a4212a5"},
};

std::string layer_results(const Pairing& pairing, const Dims& shape, std::initializer_list<Index> row_counts,
                          const Context& context) {
  const PackedWeight weight = random_weight(pairing.options, shape, 1, context);
  const Tensor bias = random_tensor(weight.dtype(), {shape[0]}, 2);
  std::string bytes;
  for (const Index rows : row_counts) {
    Tensor y = random_tensor(weight.dtype(), {rows, shape[0]}, 4);
    linear(random_tensor(weight.dtype(), {rows, shape[1]}, 3), weight, y,
           {.bias = bias, .alpha = 0.7, .beta = -0.3, .arithmetic = pairing.arithmetic}, context);
    bytes += bytes_in(y);
  }
  return bytes;
}

/// The inputs end at each step of a line: in the first line, and just past a group.
std::string line_ends(const Pairing& pairing, const Context& context) {
  std::string bytes;
  for (Index steps = 1; steps <= 16; ++steps) {
    for (const Index inputs : {steps, 32 + steps})
      bytes += layer_results(pairing, {19, inputs}, {1, 5, 40}, context);
  }
  return bytes;
}

/// Few outputs, many outputs, many rows and many inputs, each of which has a path or a loop of its own.
std::string extremes(const Pairing& pairing, const Context& context) {
  std::string bytes;
  for (const Index outputs : {1, 3}) bytes += layer_results(pairing, {outputs, 531}, {1, 70}, context);
  bytes += layer_results(pairing, {275, 75}, {1, 2, 4}, context);
  bytes += layer_results(pairing, {35, 531}, {70}, context);
  return bytes + layer_results(pairing, {19, 2203}, {1, 9}, context);
}

/// `multi_linear` and `gated_linear`.
std::string shared_inputs(const Pairing& pairing, const Context& context) {
  const Index inputs = 589, outputs = 83, few = 21;
  const PackedWeight first = random_weight(pairing.options, {outputs, inputs}, 1, context),
                     second = random_weight(pairing.options, {outputs, inputs}, 2, context),
                     third = random_weight(pairing.options, {few, inputs}, 3, context);
  const DType dtype = first.dtype();
  const Arithmetic arithmetic = pairing.arithmetic;
  const Tensor bias = random_tensor(dtype, {outputs}, 4), other_bias = random_tensor(dtype, {outputs}, 5);
  std::string bytes;
  for (const Index rows : {1, 3, 14}) {
    const Tensor x = random_tensor(dtype, {rows, inputs}, 6);
    Tensor q(dtype, {rows, outputs}), k = random_tensor(dtype, {rows, outputs}, 7), v(dtype, {rows, few});
    const std::array<LinearLayer, 3> together{{
        {&first, q, {.bias = bias, .activation = Activation::gelu, .arithmetic = arithmetic}},
        {&second, k, {.alpha = 0.7, .beta = -0.3, .arithmetic = arithmetic}},
        {&third, v, {.arithmetic = arithmetic}},
    }};
    multi_linear(x, together, context);
    bytes += bytes_in(q) + bytes_in(k) + bytes_in(v);
    gated_linear(x, first, second, q, {.arithmetic = arithmetic}, context);
    gated_linear(x, first, second, k, {Activation::gelu_tanh, arithmetic, bias, other_bias}, context);
    bytes += bytes_in(q) + bytes_in(k);
  }
  return bytes;
}

/// The i32 sums of bytes of this type, on a packed weight and on a plain one that lies either way.
std::string raw_sums(DType dtype, const Context& context) {
  const auto bytes_of_type = [](DType type, Index rows, Index columns, unsigned seed) {
    const int low = type == DType::u8 ? 0 : -128;
    return tensor_of(type, {rows, columns}, random_integers(rows * columns, seed, low, low + 255));
  };
  std::string bytes;
  for (const auto& [outputs, inputs] : {std::pair<Index, Index>{83, 1101}, {1, 70}, {19, 3}, {19, 2203}}) {
    const Tensor matrix = bytes_of_type(DType::i8, outputs, inputs, 1), turned = Tensor::copy_of(matrix.t());
    const PackedWeight weight = pack(matrix, {}, context);
    for (const Index rows : {1, 3, 14}) {
      const Tensor x = bytes_of_type(dtype, rows, inputs, 2);
      Tensor y(DType::i32, {rows, outputs});
      linear(x, weight, y, {}, context);
      bytes += bytes_in(y);
      for (const ConstView& b : {ConstView(matrix.t()), ConstView(turned)}) {
        Tensor c = Tensor::zeros(DType::i32, {rows, outputs});
        gemm(x, b, c, {}, context);
        bytes += bytes_in(c);
      }
    }
  }
  return bytes;
}

/// Integer arithmetic has kernels with and without the CPU's dot products of bytes.
std::vector<Context> contexts_for(Arithmetic arithmetic, Isa isa) {
  if (arithmetic == Arithmetic::full) return {Context({.threads = 2, .isa = isa})};
  return each_way_to_multiply_bytes(isa, 2);
}

std::string described(const char* name, const Context& context) {
  return text("{}, {} dot products of bytes", name,
              state_of(context).has_byte_dot_product ? "with" : "without");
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
  for (const Layer& layer : layers) {
    for (const Context& each : contexts_for(layer.arithmetic, GetParam()))
      EXPECT_EQ(digest_of(results_of(weight_for(layer, context), layer.arithmetic, each)), layer.digest)
          << described(layer.name, each);
  }
}

TEST_P(Bits, OfEachPairingAreTheStoredOnes) {
  for (const Pairing& pairing : pairings) {
    for (const Context& each : contexts_for(pairing.arithmetic, GetParam())) {
      SCOPED_TRACE(described(pairing.name, each));
      EXPECT_EQ(digest_of(line_ends(pairing, each)), pairing.of_line_ends);
      EXPECT_EQ(digest_of(extremes(pairing, each)), pairing.of_extremes);
      EXPECT_EQ(digest_of(shared_inputs(pairing, each)), pairing.of_shared_inputs);
    }
  }
}

TEST_P(Bits, OfRawSumsAreTheStoredOnes) {
  for (const Context& each : each_way_to_multiply_bytes(GetParam(), 2)) {
    EXPECT_EQ(digest_of(raw_sums(DType::u8, each)), "0b21b00caa34fca1") << described("u8", each);
    EXPECT_EQ(digest_of(raw_sums(DType::i8, each)), "d9f91a994656c94f") << described("i8", each);
  }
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
