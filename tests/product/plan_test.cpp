// Which scheme and partition a shape gets, on machines that are only described.

#include "product/plan.hpp"

#include <algorithm>
#include <numeric>

#include "product/scheduler.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

constexpr Machine server{.isa = Isa::avx512, .l2_cache_bytes = 2 << 20, .has_byte_dot_product = true};
constexpr Machine laptop{.isa = Isa::avx2, .l2_cache_bytes = 256 << 10};
constexpr Machine arm{.isa = Isa::neon, .l2_cache_bytes = 1 << 20, .has_byte_dot_product = true};

Matrix by_rows(Index columns, DType dtype = DType::f32) { return {nullptr, dtype, columns, 1}; }
Matrix by_columns(Index rows, DType dtype = DType::f32) { return {nullptr, dtype, 1, rows}; }
Product plain(Index m, Index n, Index k) { return {m, n, k, by_rows(k), by_rows(n), by_rows(n), {}}; }

struct Layer {
  Layer(Index m, Index n, Index k, Storage storage = Storage::f32)
      : panels({storage, n, k, storage == Storage::int8 ? 0 : format_of(storage).default_group}, nullptr),
        product(plain(m, n, k)) {
    product.packed = &panels;
    product.arithmetic = format_of(storage).arithmetic;
  }
  Layer(const Layer&) = delete;

  Panels panels;
  Product product;
};

std::string scheme_of(const Product& product, const Machine& machine) {
  const std::string line = describe(plan_product(product, 1, machine, 1));
  return line.substr(0, line.find(", blocks"));
}

TEST(Plans, GiveEachShapeItsScheme) {
  EXPECT_EQ(scheme_of(plain(4, 4, 4), server), "tiny, in place");
  EXPECT_EQ(scheme_of(plain(13, 13, 13), server), "tiny, in place");
  EXPECT_EQ(scheme_of(plain(13, 13, 13), arm), "small tiles, in place");
  EXPECT_EQ(scheme_of(plain(20, 28, 9), server), "small tiles, in place");
  EXPECT_EQ(scheme_of(plain(20, 28, 9), laptop), "small tiles, in place");
  EXPECT_EQ(scheme_of({64, 2, 10, by_columns(64), by_columns(10), by_rows(2), {}}, server),
            "tiles, stages b, in place");
  EXPECT_EQ(scheme_of(plain(1000, 1000, 1000), server), "tiles, stages b");
  EXPECT_EQ(scheme_of(plain(1, 4096, 1024), server), "one_row, in place");
  EXPECT_EQ(scheme_of(plain(1, 3, 200000), laptop), "thin_row, in place");
  EXPECT_EQ(scheme_of(plain(4096, 1, 1024), laptop), "dots, transposed");
  EXPECT_EQ(scheme_of(plain(4096, 1, 1024), arm), "dots, transposed");
  EXPECT_EQ(scheme_of(plain(200000, 1, 3), laptop), "tiny, transposed, in place");
  EXPECT_EQ(scheme_of({1, 4096, 1024, by_columns(2), by_rows(4096), by_rows(4096), {}}, laptop),
            "one_row, in place");
  EXPECT_EQ(scheme_of({6, 6, 6, by_rows(6), by_columns(6), by_rows(6), {}}, laptop), "tiny, in place");
  EXPECT_EQ(scheme_of({2048, 1, 2048, by_rows(2048, DType::bf16), by_rows(1), by_rows(1), {}}, arm),
            "dots, transposed");
  EXPECT_EQ(
      scheme_of({2048, 1, 2048, by_rows(2048, DType::i8), by_rows(1, DType::i8), by_rows(1, DType::i32), {}},
                arm),
      "dots, in place");
  EXPECT_EQ(
      scheme_of({1000, 1000, 900, by_rows(900), by_columns(900), by_rows(1000), {}, nullptr, false, {}, true},
                server),
      "tiles, one triangle, stages b");
}

TEST(Plans, GiveEachLayerItsScheme) {
  for (const Machine& machine : {server, laptop, arm}) {
    EXPECT_EQ(scheme_of(Layer(4, 64, 64).product, machine), "small tiles, in place");
    EXPECT_EQ(scheme_of(Layer(4, 3072, 768, Storage::f16).product, machine), "decoding");
    EXPECT_EQ(scheme_of(Layer(64, 3072, 768, Storage::f16).product, machine), "tiles, stages b");
    EXPECT_EQ(scheme_of(Layer(64, 3072, 768, Storage::int8).product, machine), "integer rows, stages a");
    EXPECT_EQ(scheme_of(Layer(64, 3072, 768, Storage::int4).product, machine), "unpacked groups, stages a");
    EXPECT_EQ(scheme_of(Layer(100000, 1, 16).product, machine),
              "transposed_row, unpacks the weight, transposed, in place");
  }
}

TEST(Plans, PrefetchTheMembersOfALargeBatch) {
  EXPECT_EQ(describe(plan_product(plain(32, 32, 32), 100, server, 1)), "small tiles, in place");
  const Plan plan = plan_product(plain(32, 32, 32), 20000, server, 1);
  EXPECT_EQ(describe(plan), "tiles, in place");
  EXPECT_TRUE(plan.method.streams_a);
}

TEST(Plans, WakeDistantCoresOnlyForMoreWork) {
  Machine chiplets = server;
  chiplets.has_distant_cores = true;
  const Layer few(13, 200, 96), more(50, 200, 96);
  EXPECT_EQ(plan_product(few.product, 1, server, 2).partition.threads, 2);
  EXPECT_EQ(plan_product(few.product, 1, chiplets, 2).partition.threads, 1);
  EXPECT_EQ(plan_product(more.product, 1, chiplets, 2).partition.threads, 2);
}

TEST(Plans, PrefetchAsTheMachinePrefers) {
  Machine zen_4 = server;
  zen_4.prefers_near_prefetch = true;
  const Layer layer(1, 4096, 4096, Storage::int4);
  EXPECT_TRUE(plan_product(layer.product, 1, zen_4, 1).method.prefetches_near);
  EXPECT_FALSE(plan_product(layer.product, 1, server, 1).method.prefetches_near);
}

TEST(Plans, FitTheirBlocksToTheCache) {
  for (const Machine& machine : {server, laptop, arm}) {
    for (const Index m : {64, 256, 4096}) {
      const Plan plan = plan_product(plain(m, 4096, 4000), 1, machine, 1);
      EXPECT_LE(plan.blocks.room_bytes, machine.l2_cache_bytes * 6 / 10) << describe(plan);
    }
  }
}

/// Deals a plan's items to its threads, and checks that they cover the product once and load all alike.
::testing::AssertionResult fills(int cores, const Product& product, const Machine& machine,
                                 Index members = 1) {
  const Plan plan = plan_product(product, members, machine, cores);
  const Partition& partition = plan.partition;
  const Product computed = computed_product(product, plan.method);
  std::vector<Index> work(static_cast<std::size_t>(cores));
  for (Index item = 0; item < items_of(partition); ++item) {
    const Index index = part_of_item(partition, item, false);
    if (index < 0) continue;
    const Part part = part_of(computed, plan.method, partition, index % partition.parts_of_member());
    const Index share = index / partition.parts_of_member();
    work[item % partition.threads] += part.rows * part.columns * part.depth *
                                      (even_split(members, partition.member_parts, share + 1) -
                                       even_split(members, partition.member_parts, share));
  }
  const Index total = product.m * product.n * product.k * members;
  if (std::accumulate(work.begin(), work.end(), Index{0}) == total && std::ranges::min(work) > 0 &&
      std::ranges::max(work) * cores * 100 <= total * 115)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << product.m << "x" << product.n << "x" << product.k << ": " << describe(plan) << ", from "
         << std::ranges::min(work) << " to " << std::ranges::max(work) << " around " << total / cores;
}

TEST(Plans, FillSixtyFourCores) {
  for (const Machine& machine : {server, laptop, arm}) {
    for (const auto& [n, k] :
         {std::pair<Index, Index>{3072, 768}, {768, 3072}, {4096, 4096}, {11008, 4096}, {1000, 5000}}) {
      for (const Index m : {1, 4, 16, 77, 256, 2048}) {
        EXPECT_TRUE(fills(64, Layer(m, n, k).product, machine));
        if (m > 4 || n >= 4096) {  // The others are too little work for so many.
          EXPECT_TRUE(fills(64, Layer(m, n, k, Storage::int4).product, machine));
          EXPECT_TRUE(fills(64, Layer(m, n, k, Storage::int16).product, machine));
        }
      }
    }
    for (const Index side : {256, 1000, 2048}) EXPECT_TRUE(fills(64, plain(side, side, side), machine));
    EXPECT_TRUE(fills(64, plain(128, 128, 64), machine, 12));
    EXPECT_TRUE(fills(64, plain(16, 16, 16), machine, 20000));
    EXPECT_TRUE(fills(48, Layer(256, 3072, 768).product, machine));
  }
}

TEST(Plans, SplitTheDepthOfAFewOutputsAndStageOnce) {
  EXPECT_EQ(plan_product(Layer(1, 256, 16384).product, 1, server, 64).partition.depth_parts, 32);
  const Plan plan = plan_product(Layer(16, 3072, 768, Storage::int4).product, 1, server, 64);
  EXPECT_TRUE(plan.partition.shares_a);
  EXPECT_EQ(plan.blocks.a_bytes, 0);
  EXPECT_EQ(plan_product(plain(8, 8, 8), 1, server, 64).partition.threads, 1);
}

}  // namespace
}  // namespace oarlock::test
