// The bits of products on plain operands. Most are the same on every instruction set. Those of dot products
// across lanes, and those where the width of a vector sways the planner, have a digest for each. None may
// depend on the threads, and a change to the planner must not move them unawares.

#include <algorithm>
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

/// The operands that are column-major.
enum Turned { turned_none, turned_a, turned_b, turned_ab, turned_c };

/// A shape, and the layouts in which its bits depend on the instruction set.
struct Case {
  Shape shape;
  std::vector<Turned> varies_in_f32 = {}, varies_in_f64 = {};
};

struct Results {
  std::string common, varying;

  void add(const Tensor& result, bool varies = false) { (varies ? varying : common) += bytes_in(result); }
};

/// Each shape with a, b and c lying both ways.
Results products(std::initializer_list<Case> cases, const Context& context,
                 std::initializer_list<DType> dtypes = {DType::f32, DType::f64}) {
  Results results;
  for (const DType dtype : dtypes) {
    for (const Case& each : cases) {
      const auto [m, n, k, count] = each.shape;
      const std::vector<Turned>& varying = dtype == DType::f64 ? each.varies_in_f64 : each.varies_in_f32;
      for (const Turned turned : {turned_none, turned_a, turned_b, turned_ab, turned_c}) {
        const Operand a(dtype, count, m, k, turned & turned_a, 1),
            b(dtype, count, k, n, turned & turned_b, 2);
        const Operand c(dtype, count, m, n, turned & turned_c, 3);
        const ProductOptions options = turned == turned_none ? ProductOptions{} : scaled;
        count > 1 ? matmul(a.stack, b.stack, c.stack, options, context)
                  : gemm(a.stack.select(0, 0), b.stack.select(0, 0), c.stack.select(0, 0), options, context);
        results.add(c.memory, std::ranges::count(varying, turned) > 0);
      }
    }
  }
  return results;
}

Results grouped(const Context& context) {
  const Tensor a = random_tensor(DType::f32, {40, 600}, 1), b = random_tensor(DType::f32, {600, 70}, 2);
  Tensor c = random_tensor(DType::f32, {3, 40, 70}, 3);
  std::vector<GemmArguments> group;
  for (const auto [m, n, k, count] : {Shape{3, 4, 5}, Shape{40, 70, 600}, Shape{2, 33, 100}}) {
    group.push_back({a.view().slice(0, 0, m).slice(1, 0, k), b.view().slice(0, 0, k).slice(1, 0, n),
                     c.view().select(0, std::ssize(group)).slice(0, 0, m).slice(1, 0, n), scaled});
  }
  grouped_gemm(group, context);
  return {.common = bytes_in(c), .varying = {}};
}

Results ragged(const Context& context) {
  const std::array<Index, 5> offsets{0, 1, 1, 8, 50};
  const Tensor x = random_tensor(DType::f32, {50, 2, 24}, 1),
               matrices = random_tensor(DType::f32, {4, 48, 19}, 2);
  Tensor y(DType::f32, {50, 19}), scores(DType::f32, {ragged_scores_size(offsets, offsets, 2)});
  Tensor mixed(DType::f32, x.shape());
  ragged_matmul(x.view().reshape({50, 48}), offsets, matrices, y, {}, context);
  ragged_scores(x, offsets, x, offsets, scores, {}, context);
  ragged_combine(scores, offsets, x, offsets, mixed, {}, context);
  Results results{.common = bytes_in(y), .varying = bytes_in(scores) + bytes_in(mixed)};
  // On scores that do not vary, nor does this.
  ragged_combine(random_tensor(DType::f32, scores.shape(), 3), offsets, x, offsets, mixed, {}, context);
  results.add(mixed);
  return results;
}

Results backward(const Context& context) {
  Results results;
  for (const Storage storage : {Storage::f32, Storage::int4}) {
    const PackedWeight weight = pack(random_tensor(DType::f32, {1100, 40}, 1), {storage}, context);
    for (const Index rows : {1, 5, 20, 40}) {
      Tensor dx = random_tensor(DType::f32, {rows, 40}, 2);
      linear_transposed(random_tensor(DType::f32, {rows, 1100}, 3), weight, dx, scaled, context);
      results.add(dx, /*varies=*/rows <= 5);
    }
  }
  return results;
}

struct Family {
  const char* name;
  Results (*results)(const Context&);
  const char* common;
  std::array<const char*, 4> varying = {};  // By `Isa`: portable, NEON, AVX2 and AVX-512.
};

const std::vector<Turned> b_along_k{turned_b, turned_ab}, a_along_k{turned_none, turned_b, turned_c};
const std::vector<Turned> any_layout{turned_none, turned_a, turned_b, turned_ab, turned_c};

const Family families[] = {
    {"tiny",
     [](const Context& on) {
       return products({{{3, 3, 3}, {}, {turned_b}},
                        {{4, 4, 4}, {}, {turned_b}},
                        {{9, 2, 7}, {turned_b, turned_c}, {turned_b, turned_c}}},
                       on);
     },
     "3f4fefc2fa69c43b",
     {"a082e105d5e4dbd3", "61766bc4d9af7a01", "9e2d6ae667be3377", "3135783f41774af9"}},
    {"small",
     [](const Context& on) {
       return products({{{13, 13, 13}}, {{32, 32, 32}}, {{20, 28, 9}}}, on);
     },
     "2006d1cc71545737"},
    {"blocked",
     [](const Context& on) {
       return products({{{70, 45, 530}}, {{130, 17, 40}, {}, {turned_c}}}, on);
     },
     "9926b4df927b952d",
     {"b1e5861e32b0bdce", "067242468b4acf04", "b1e5861e32b0bdce", "b1e5861e32b0bdce"}},
    {"few rows",
     [](const Context& on) {
       return products({{{1, 210, 110}, b_along_k, b_along_k}, {{5, 70, 600}, b_along_k, b_along_k}}, on);
     },
     "002fad0141896f6f",
     {"e7c08c81d93cc7a9", "20d5a78ed569712b", "33dfc6e9c5931b30", "ec486ba61d9a8b0c"}},
    {"few columns",
     [](const Context& on) {
       return products({{{210, 1, 110}, any_layout, any_layout}, {{70, 5, 600}, a_along_k, a_along_k}}, on);
     },
     "59fc3212e19d6747",
     {"c86f9997529d6c6d", "e21c823e3b04c992", "ac7fadcfa1982216", "39b78791a6d6b4d7"}},
    {"streamed",
     [](const Context& on) {
       return products({{{3, 90, 420}, b_along_k, b_along_k}, {{10, 90, 420}, b_along_k, b_along_k}}, on);
     },
     "625a7b8336308a4f",
     {"95ae6ba7f0f332d5", "e13138fe8a416177", "b6378233b864b3dc", "bb2238c7e9b4ef5d"}},
    {"batches",
     [](const Context& on) {
       return products({{{4, 4, 4, 9}, {}, {turned_b}}, {{23, 23, 23, 3}}}, on);
     },
     "72c4d11a84e18053",
     {"e06c7566af0c0dd8", "bb1cbbe50e0eb4f1", "e06c7566af0c0dd8", "e06c7566af0c0dd8"}},
    {"halves",
     [](const Context& on) {
       return products({{{20, 30, 530}}}, on, {DType::bf16, DType::f16});
     },
     "bfa19ba85d233f29"},
    {"grouped", grouped, "42d2a49ffe55fbe5"},
    {"ragged",
     ragged,
     "c74c9fcb14ebbddd",
     {"015d28e264582bdb", "328023bcc0064a61", "36a3c228116dfecd", "d1cc33685c2b0150"}},
    {"backward",
     backward,
     "b3534b716a21220b",
     {"3079c11fec1944c0", "46a510be7b686b53", "506abd81675933ff", "b7fa028d05341e72"}},
};

OARLOCK_TEST_ON_EACH_ISA(ProductBits);

TEST_P(ProductBits, AreTheStoredOnes) {
  // A small cache brings every path within reach of small operands.
  const Machine intel{.isa = GetParam(), .l2_cache_bytes = 256 << 10};
  const Machine amd{.isa = GetParam(), .l2_cache_bytes = 256 << 10, .follows_long_strides = true};
  for (const Family& family : families) {
    const Results first = family.results(context_for(intel, 1)), second = family.results(context_for(amd, 3));
    EXPECT_EQ(digest_of(first.common + second.common), family.common) << family.name;
    if (first.varying.empty()) continue;
    EXPECT_EQ(digest_of(first.varying + second.varying), family.varying[static_cast<std::size_t>(GetParam())])
        << family.name;
  }
}

}  // namespace
}  // namespace oarlock::test
