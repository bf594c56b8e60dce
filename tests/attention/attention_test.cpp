// The bits of attention and of the operations along rows, and the memory that they touch. tests/python checks
// their accuracy against f64.

#include <array>
#include <cmath>
#include <random>

#include "core/arithmetic.hpp"
#include "machines/digest.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

Tensor noise(const Dims& shape, unsigned seed, DType dtype = DType::f32) {
  return random_tensor(dtype, shape, seed);
}

OARLOCK_TEST_ON_EACH_ISA(Attention);

TEST_P(Attention, KeepsItsBitsInEveryRelease) {
  std::string bytes;
  for (const Index size : {5, 32}) {
    const Tensor q = noise({4, 30, size}, 1), k = noise({2, 270, size}, 2), v = noise({2, 270, size + 3}, 3);
    const Tensor added = noise({30, 270}, 4),
                 flags = tensor_of(DType::boolean, {4, 1, 270}, random_integers(1080, 5, 0, 1));
    for (const AttentionOptions& options : std::initializer_list<AttentionOptions>{
             {.scale = 9}, {.causal = true, .mask = added}, {.mask = flags, .window = 100}}) {
      Tensor out(DType::f32, {4, 30, size + 3});
      attention(q, k, v, out, options, on(2));
      bytes += bytes_in(out);
    }
  }
  EXPECT_EQ(digest_of(bytes), "a646bbf265a1ffcb");
}

TEST_P(Attention, RowOperationsKeepTheirBitsInEveryRelease) {
  std::string bytes;
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Index width : {6, 70, 2100}) {
      Tensor x = noise({3, width}, 1, dtype), y(dtype, {3, width}), each(dtype, {3}), where(DType::i64, {3});
      scale(20, x, x);
      const Tensor weight = noise({width}, 2, dtype), positions = tensor_of(DType::i64, {3}, {0, 77, 1e6});
      const auto keep = [&](const Tensor& result) { bytes += bytes_in(result); };
      rms_norm(x, weight, y, {.residual = weight}, context), keep(y);
      layer_norm(x, weight, weight, y, {}, context), keep(y);
      log_softmax(x, y, -1, context), keep(y);
      softmax(x, y, -1, context), keep(y);
      log(y, y, context), keep(y);
      rope(x, positions, y, {}, context), keep(y);
      rope(x, positions, y, {.base = 5e5, .interleaved = true}, context), keep(y);
      sum(x, each, -1, context), keep(each);
      max(x, each, -1, context), keep(each);
      argmax(x, where, -1, context), keep(where);
    }
  }
  EXPECT_EQ(digest_of(bytes), "da5bb9030184e572");
}

TEST_P(Attention, APromptHasTheSameBitsInAnyChunksOnAnyThreads) {
  for (unsigned seed = 0; seed < 9; ++seed) {
    std::mt19937 random(seed);
    const Index tokens = 130 + random() % 150, size = seed < 3 ? 32 : 1 + random() % 20, heads = 1 + seed % 2,
                group = 1 + random() % 3;
    const DType stored = std::array{DType::f32, DType::f16, DType::bf16}[seed % 3];
    const Tensor q = noise({heads * group, tokens, size}, 1);
    const Tensor k = noise({heads, tokens, size}, 2, stored), v = noise({heads, tokens, size}, 3, stored);
    const AttentionOptions options{.causal = true,
                                   .window = seed % 4 == 3 ? std::optional<Index>(50) : std::nullopt};
    Tensor whole(DType::f32, q.shape()), chunked(DType::f32, q.shape());
    attention(q, k, v, whole, options, context);
    KeyValueCache cache(heads, size, tokens, storage_named(name_of(stored)));
    while (cache.size() < tokens) {
      const Index begin = cache.size(),
                  end = std::min<Index>(begin + (random() % 4 == 0 ? random() % 60 : 1), tokens);
      cache.append(k.view().slice(1, begin, end), v.view().slice(1, begin, end), context);
      attention(q.view().slice(1, begin, end), cache, chunked.view().slice(1, begin, end), options, on(3));
    }
    ASSERT_TRUE(same_bits(chunked, whole)) << seed;
  }
}

TEST_P(Attention, ChosenRowsAndRangesGiveTheBitsOfAMaskOnGatheredKeys) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const Index queries = 1 + random() % 40, keys = 1 + random() % 300, size = 1 + random() % 40;
    const DType stored = std::array{DType::f32, DType::f16, DType::bf16}[seed % 3];
    const Tensor q = noise({4, queries, size}, 1), pool = noise({2, 400, size}, 2, stored);
    const ScatteredArray scattered(stored, pool.shape(), seed);
    copy(pool, scattered);
    std::vector<std::int32_t> rows(keys), ranges(2 * queries);
    Tensor gathered(stored, {2, keys, size}), flags = Tensor::zeros(DType::boolean, {queries, keys});
    for (Index key = 0; key < keys; ++key) {
      rows[key] = static_cast<std::int32_t>(key < 128 && seed % 2 == 0 ? key + 7 : random() % 400);
      copy(pool.view().select(1, rows[key]), gathered.view().select(1, key));
    }
    for (Index query = 0, begin = 0, end = random() % keys; query < queries; ++query) {
      end = std::min<Index>(end + random() % 9, keys);
      begin = std::min<Index>(begin + random() % 12, end);
      ranges[2 * query] = static_cast<std::int32_t>(begin);
      ranges[2 * query + 1] = static_cast<std::int32_t>(end);
      fill(1, flags.view().select(0, query).slice(0, begin, end));
    }
    Tensor expected(DType::f32, q.shape()), out(DType::f32, q.shape());
    attention(q, gathered, gathered, expected, {.mask = flags}, context);
    attention(q, pool, scattered.view(), out,
              {.key_rows = view(rows), .key_ranges = view(ranges, {queries, 2})}, on(3));
    ASSERT_TRUE(same_bits(out, expected)) << seed;
  }
}

TEST_P(Attention, RefusesRowsAndRangesThatMakeNoSense) {
  const Tensor q = noise({1, 2, 8}, 1), k = noise({1, 5, 8}, 2);
  Tensor out(DType::f32, q.shape());
  const auto with = [&](const AttentionOptions& options) {
    return [&] { attention(q, k, k, out, options); };
  };
  for (const double row : {-1, 5})
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, "k has 5 rows",
                        with({.key_rows = tensor_of(DType::i32, {1}, {row})})));
  for (const Values& ranges : {Values{-1, 2, 0, 2}, {0, 3, 0, 2}, {1, 3, 0, 3}, {2, 1, 2, 3}, {0, 1, 0, 6}}) {
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, "never fall",
                        with({.key_ranges = tensor_of(DType::i32, {2, 2}, ranges)})));
  }
  const Tensor zeros = Tensor::zeros(DType::i32, {2, 2});
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "causal", with({.causal = true, .key_ranges = zeros})));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "contiguous", with({.key_ranges = zeros.view().t()})));
  EXPECT_TRUE(refuses(ErrorCode::unsupported, "on k and v",
                      [&] { attention(q, KeyValueCache(1, 8, 4), out, {.key_ranges = zeros}); }));
}

TEST_P(Attention, ANegativePositionTurnsBack) {
  const Tensor x = noise({2, 64}, 1, DType::f64);
  Tensor y(DType::f64, x.shape());
  rope(x, tensor_of(DType::i32, {2}, {3, 70000}), y, {}, context);
  rope(y, tensor_of(DType::i32, {2}, {-3, -70000}), y, {}, context);
  EXPECT_TRUE(holds(y, values_of(x), 1e-14));
}

TEST_P(Attention, ThreadsShareTheKeysOfOneStep) {
  const Tensor q = noise({2, 3, 1, 32}, 1), k = noise({1, 2000, 32}, 2);
  KeyValueCache longer(1, 32, 2000);
  longer.append(k, k);
  KeyValueCache shorter = longer.clone();
  shorter.truncate(131);
  Tensor together(DType::f32, q.shape()), alone(DType::f32, q.shape());
  attention(q, std::array<const KeyValueCache*, 2>{&longer, &shorter}, together, {}, on(4));
  attention(q.view().select(0, 0), k, k, alone.view().select(0, 0), {}, context);
  attention(q.view().select(0, 1), k.view().slice(1, 0, 131), k.view().slice(1, 0, 131),
            alone.view().select(0, 1), {}, context);
  EXPECT_TRUE(same_bits(together, alone));
}

TEST_P(Attention, TakesAnyStridesAndStaysInsideItsOperands) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    std::mt19937 random(seed);
    const Index queries = 1 + random() % 30, keys = 1 + random() % 140, size = 1 + random() % 35;
    const std::array shapes{Dims{2, queries, size}, Dims{1, keys, size}, Dims{1, keys, 36 - size},
                            Dims{2, queries, keys}, Dims{2, queries, 36 - size}};
    std::vector<std::unique_ptr<GuardedArray>> guarded;
    std::vector<ScatteredArray> scattered;
    for (const Dims& shape : shapes) {
      guarded.push_back(
          std::make_unique<GuardedArray>(DType::f32, shape, static_cast<GuardedArray::Side>(seed % 2)));
      assign(*guarded.back(), random_values(guarded.back()->view().size(), random()));
      copy(guarded.back()->view(), scattered.emplace_back(DType::f32, shape, random()));
    }
    const bool causal = seed % 3 == 0;
    attention(guarded[0]->view(), guarded[1]->view(), guarded[2]->view(), *guarded[4],
              {causal, {}, guarded[3]->view()}, context);
    attention(scattered[0], scattered[1], scattered[2], scattered[4], {causal, {}, scattered[3].view()},
              context);
    ASSERT_TRUE(same_bits(scattered[4], *guarded[4])) << seed;
    for (const auto& operation : {softmax, log_softmax}) {
      operation(*guarded[3], *guarded[3], 1 + seed % 2, context);
      operation(scattered[3], scattered[3], 1 + seed % 2, context);
    }
    layer_norm(*guarded[3], {}, {}, *guarded[3], {}, context);
    layer_norm(scattered[3], {}, {}, scattered[3], {}, context);
    ASSERT_TRUE(same_bits(scattered[3], *guarded[3])) << seed;
    ASSERT_TRUE(scattered[3].gaps_are_untouched() && scattered[4].gaps_are_untouched());
  }
}

TEST_P(Attention, WhatIsHiddenNeverMatters) {
  const Tensor q = noise({140, 9}, 1);
  Tensor k = noise({140, 9}, 2), v = noise({140, 9}, 3), clean(DType::f32, q.shape()),
         spoiled(DType::f32, q.shape());
  const AttentionOptions options{.causal = true, .window = 20};
  attention(q, k, v, clean, options, context);
  assign(k.view().select(0, 125), {NAN});
  assign(v.view().select(0, 5), {INFINITY});
  attention(q, k, v, spoiled, options, context);
  assign(clean.view().slice(0, 5, 25), {INFINITY});
  assign(clean.view().slice(0, 125, 140), {NAN});
  EXPECT_TRUE(same_bits(spoiled, clean));
}

}  // namespace
}  // namespace oarlock::test
