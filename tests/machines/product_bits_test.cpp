// The bits of products on plain operands. They may depend on the machine, so each digest is for described
// ones. They must not depend on the threads, and a change to the planner must not move them unawares.

#include <array>

#include "core/arithmetic.hpp"
#include "machines/digest.hpp"
#include "support/described_machine.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

const ProductOptions scaled{.alpha = 0.7, .beta = -0.3};

/// A stack of matrices, row-major or column-major.
struct Operand {
  Operand(DType dtype, Index count, Index rows, Index columns, bool is_turned, unsigned seed)
      : memory(
            random_tensor(dtype, is_turned ? Dims{count, columns, rows} : Dims{count, rows, columns}, seed)),
        stack(is_turned ? memory.t() : memory.view()) {}

  Tensor memory;
  View stack;
};

struct Shape {
  Index m, n, k;
  Index count = 1;
};

/// Each shape with a, b and c lying both ways.
std::string products(std::initializer_list<Shape> shapes, const Context& context,
                     std::initializer_list<DType> dtypes = {DType::f32, DType::f64}) {
  std::string bytes;
  for (const DType dtype : dtypes) {
    for (const auto [m, n, k, count] : shapes) {
      for (const int turns : {0, 1, 2, 3, 4}) {
        const Operand a(dtype, count, m, k, turns & 1, 1), b(dtype, count, k, n, turns & 2, 2);
        const Operand c(dtype, count, m, n, turns & 4, 3);
        const ProductOptions options = turns == 0 ? ProductOptions{} : scaled;
        count > 1 ? matmul(a.stack, b.stack, c.stack, options, context)
                  : gemm(a.stack.select(0, 0), b.stack.select(0, 0), c.stack.select(0, 0), options, context);
        bytes += bytes_in(c.memory);
      }
    }
  }
  return bytes;
}

std::string grouped(const Context& context) {
  const Tensor a = random_tensor(DType::f32, {40, 600}, 1), b = random_tensor(DType::f32, {600, 70}, 2);
  Tensor c = random_tensor(DType::f32, {3, 40, 70}, 3);
  std::vector<GemmArguments> group;
  for (const auto [m, n, k, count] : {Shape{3, 4, 5}, Shape{40, 70, 600}, Shape{2, 33, 100}}) {
    group.push_back({a.view().slice(0, 0, m).slice(1, 0, k), b.view().slice(0, 0, k).slice(1, 0, n),
                     c.view().select(0, std::ssize(group)).slice(0, 0, m).slice(1, 0, n), scaled});
  }
  grouped_gemm(group, context);
  return bytes_in(c);
}

std::string ragged(const Context& context) {
  const std::array<Index, 5> offsets{0, 1, 1, 8, 50};
  const Tensor x = random_tensor(DType::f32, {50, 2, 24}, 1),
               matrices = random_tensor(DType::f32, {4, 48, 19}, 2);
  Tensor y(DType::f32, {50, 19}), scores(DType::f32, {ragged_scores_size(offsets, offsets, 2)});
  Tensor mixed(DType::f32, x.shape());
  ragged_matmul(x.view().reshape({50, 48}), offsets, matrices, y, {}, context);
  ragged_scores(x, offsets, x, offsets, scores, {}, context);
  ragged_combine(scores, offsets, x, offsets, mixed, {}, context);
  return bytes_in(y) + bytes_in(scores) + bytes_in(mixed);
}

std::string backward(const Context& context) {
  std::string bytes;
  for (const Storage storage : {Storage::f32, Storage::int4}) {
    const PackedWeight weight = pack(random_tensor(DType::f32, {1100, 40}, 1), {storage}, context);
    for (const Index rows : {1, 5, 20, 40}) {
      Tensor dx = random_tensor(DType::f32, {rows, 40}, 2);
      linear_transposed(random_tensor(DType::f32, {rows, 1100}, 3), weight, dx, scaled, context);
      bytes += bytes_in(dx);
    }
  }
  return bytes;
}

struct Family {
  const char* name;
  std::string (*results)(const Context&);
  std::array<const char*, 3> digests;  // Portable, AVX2 and AVX-512.
};

const Family families[] = {
    {"tiny",
     [](const Context& on) {
       return products({{3, 3, 3}, {4, 4, 4}, {9, 2, 7}}, on);
     },
     {"6ab1ad79ad604402", "326ffeac8ab0e8ff", "974d145398a5af85"}},
    {"small",
     [](const Context& on) {
       return products({{13, 13, 13}, {32, 32, 32}, {20, 28, 9}}, on);
     },
     {"2006d1cc71545737", "2006d1cc71545737", "2006d1cc71545737"}},
    {"blocked",
     [](const Context& on) {
       return products({{70, 45, 530}, {130, 17, 40}}, on);
     },
     {"8720dbb791a78c00", "8720dbb791a78c00", "8720dbb791a78c00"}},
    {"few rows",
     [](const Context& on) {
       return products({{1, 210, 110}, {5, 70, 600}}, on);
     },
     {"d1cbcdd4c1b962dc", "8d75d153513ba1ff", "78117d7a7e2b0669"}},
    {"few columns",
     [](const Context& on) {
       return products({{210, 1, 110}, {70, 5, 600}}, on);
     },
     {"8a7c6f2539e69a06", "64f934a143d87446", "0ca368bb119323a4"}},
    {"streamed",
     [](const Context& on) {
       return products({{3, 90, 420}, {10, 90, 420}}, on);
     },
     {"6a2e750bc3a68d41", "9703029a7e30586e", "49c402cd18eff603"}},
    {"batches",
     [](const Context& on) {
       return products({{4, 4, 4, 9}, {23, 23, 23, 3}}, on);
     },
     {"103697c5ee54da56", "103697c5ee54da56", "103697c5ee54da56"}},
    {"halves",
     [](const Context& on) {
       return products({{20, 30, 530}}, on, {DType::bf16, DType::f16});
     },
     {"bfa19ba85d233f29", "bfa19ba85d233f29", "bfa19ba85d233f29"}},
    {"grouped", grouped, {"42d2a49ffe55fbe5", "42d2a49ffe55fbe5", "42d2a49ffe55fbe5"}},
    {"ragged", ragged, {"b10df90f3e2c5241", "7bf64981bc87947a", "4758cead1a65e78f"}},
    {"backward", backward, {"761dc4bb7ae7cb31", "0f97a7db6db688ab", "047b3dfeb7b0fafd"}},
};

OARLOCK_TEST_ON_EACH_ISA(ProductBits);

TEST_P(ProductBits, AreTheStoredOnes) {
  if (GetParam() == Isa::neon) GTEST_SKIP() << "no digests are stored for NEON";
  const std::size_t column = GetParam() == Isa::portable ? 0 : GetParam() == Isa::avx2 ? 1 : 2;
  // A small cache brings every path within reach of small operands.
  const Machine intel{.isa = GetParam(), .l2_cache_bytes = 256 << 10};
  const Machine amd{.isa = GetParam(), .l2_cache_bytes = 256 << 10, .follows_long_strides = true};
  for (const Family& family : families) {
    EXPECT_EQ(digest_of(family.results(context_for(intel, 1)) + family.results(context_for(amd, 3))),
              family.digests[column])
        << family.name;
  }
}

}  // namespace
}  // namespace oarlock::test
