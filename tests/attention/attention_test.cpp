// The bits of attention and of the operations along rows, and the memory that they touch. tests/python checks
// their accuracy against f64.

#include <array>
#include <cmath>
#include <cstring>
#include <random>
#include <thread>

#include "core/arithmetic.hpp"
#include "machines/digest.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

Tensor noise(const Dims& shape, unsigned seed, DType dtype = DType::f32) {
  return random_tensor(dtype, shape, seed);
}

AttentionOptions with_every_option(Index heads) {
  return {.causal = true,
          .scale = 2,
          .softcap = 3,
          .sinks = noise({heads}, 7),
          .alibi_slopes = noise({heads}, 8)};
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

TEST_P(Attention, OptionsAndInt8CachesKeepTheirBitsInEveryRelease) {
  std::string bytes;
  for (const Index size : {5, 80}) {
    const Tensor q = noise({4, 30, size}, 1), k = noise({2, 270, size}, 2), v = noise({2, 270, size + 3}, 3);
    KeyValueCache cache(2, size, 270, Storage::int8, {.value_size = size + 3});
    cache.append(k, v, context);
    for (const Arithmetic arithmetic : {Arithmetic::full, Arithmetic::int16}) {
      AttentionOptions options = with_every_option(4);
      options.arithmetic = arithmetic;
      Tensor out(DType::f32, {4, 30, size + 3});
      attention(q, k, v, out, options, on(2));
      bytes += bytes_in(out);
      attention(q, cache, out, {.scale = 9, .arithmetic = arithmetic}, context);
      bytes += bytes_in(out);
    }
  }
  EXPECT_EQ(digest_of(bytes), "8b39c8e03f28e64c");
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
  for (unsigned seed = 0; seed < 16; ++seed) {
    std::mt19937 random(seed);
    const Index tokens = 130 + random() % 150, size = seed < 4 ? 32 : 1 + random() % 70,
                heads = 1 + random() % 3, group = 1 + random() % 3;
    const Storage storage = std::array{Storage::f32, Storage::f16, Storage::bf16, Storage::int8}[seed % 4];
    const Tensor q = noise({heads * group, tokens, size}, 1);
    Tensor k = noise({heads, tokens, size}, 2), v = noise({heads, tokens, 96 - size}, 3);
    AttentionOptions options =
        seed % 3 == 0 ? with_every_option(heads * group) : AttentionOptions{.causal = true};
    if (seed % 5 == 3) options.window = 50;
    if (seed >= 8) options.arithmetic = Arithmetic::int16;
    KeyValueCache cache(heads, size, tokens, storage, {.value_size = 96 - size, .window = options.window});
    KeyValueCache rounding = cache.clone();
    rounding.append(k, v, context);
    rounding.read(k, v);
    Tensor whole(DType::f32, {heads * group, tokens, 96 - size}), chunked(DType::f32, whole.shape());
    attention(q, k, v, whole, options, context);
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

TEST_P(Attention, ReadsQ8_0BlocksWhereTheyLie) {
  constexpr Index keys = 300, heads = 3, blocks = 2;
  const GuardedArray bytes(DType::u8, {keys, heads, blocks * 34});
  assign(bytes, random_integers(bytes.view().size(), 1, 0, 255));
  const Tensor scales = noise({keys * heads * blocks}, 2, DType::f16);
  Tensor wide(DType::f32, {keys, heads, blocks * 32});
  for (Index block = 0; block < scales.size(); ++block) {
    std::uint8_t* stored = bytes.view().data<std::uint8_t>() + block * 34;
    const Float16 scale = scales.data<Float16>()[block];
    std::memcpy(stored, &scale, sizeof scale);
    for (Index i = 0; i < 32; ++i)
      wide.data<float>()[block * 32 + i] =
          static_cast<float>(scale) * static_cast<float>(static_cast<std::int8_t>(stored[2 + i]));
  }
  const ConstView packed = bytes.view().swap_axes(0, 1), plain = wide.view().swap_axes(0, 1);
  for (const Index queries : {1, 20}) {
    const Tensor q = noise({2 * heads, queries, blocks * 32}, 3);
    Tensor expected(DType::f32, q.shape()), out(DType::f32, q.shape());
    attention(q, plain, plain, expected, {.scale = 0.01}, context);
    for (const auto& [k, v] : {std::pair{packed, packed}, {packed, plain}, {plain, packed}}) {
      attention(q, k, v, out, {.scale = 0.01, .reads_q8_0 = true}, context);
      EXPECT_TRUE(same_bits(out, expected));
    }
    EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "k is u8", [&] { attention(q, packed, plain, out); }));
    EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "34 bytes",
                        [&] { attention(q, packed.slice(2, 0, 64), plain, out, {.reads_q8_0 = true}); }));
  }
}

TEST_P(Attention, AScaledMaskOfDistancesIsAlibi) {
  const Tensor q = noise({3, 20, 8}, 1), k = noise({1, 150, 8}, 2), slopes = noise({3}, 3);
  Tensor distances(DType::f32, {20, 150}), expected(DType::f32, q.shape()), out(DType::f32, q.shape());
  for (Index i = 0; i < distances.size(); ++i)
    distances.data<float>()[i] = static_cast<float>(-std::abs(130 + i / 150 - i % 150));
  attention(q, k, k, expected, {.alibi_slopes = slopes}, context);
  attention(q, k, k, out, {.mask = distances, .mask_scales = slopes}, context);
  EXPECT_TRUE(same_bits(out, expected));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "mask of floats",
                      [&] { attention(q, k, k, out, {.mask_scales = slopes}); }));
}

TEST_P(Attention, ClonesShareTheirPagesAcrossThreads) {
  const Tensor q = noise({2, 1, 16}, 1), prompt = noise({2, 200, 16}, 2);
  std::vector<KeyValueCache> branches;
  branches.emplace_back(2, 16, 300).append(prompt, prompt);
  while (branches.size() < 4) branches.push_back(branches[0].clone());
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < branches.size(); ++seed) {
    threads.emplace_back([&, seed] {
      KeyValueCache& own = branches[seed];
      Tensor all = noise({2, 300, 16}, 3 + seed), out(DType::f32, q.shape()), expected(DType::f32, q.shape());
      own.truncate(200 - seed / 2 * 90);
      copy(prompt.view().slice(1, 0, own.size()), all.view().slice(1, 0, own.size()), context);
      for (Index size = own.size() + 10; size <= 300; size += 10) {
        const ConstView added = all.view().slice(1, size - 10, size), seen = all.view().slice(1, 0, size);
        own.append(added, added, context);
        attention(q, own, out, {}, context);
        attention(q, seen, seen, expected, {}, context);
        EXPECT_TRUE(same_bits(out, expected));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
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
  for (const Arithmetic arithmetic : {Arithmetic::full, Arithmetic::int16}) {
    const AttentionOptions options{.sinks = noise({3}, 3), .arithmetic = arithmetic};
    attention(q, std::array<const KeyValueCache*, 2>{&longer, &shorter}, together, options, on(4));
    attention(q.view().select(0, 0), k, k, alone.view().select(0, 0), options, context);
    attention(q.view().select(0, 1), k.view().slice(1, 0, 131), k.view().slice(1, 0, 131),
              alone.view().select(0, 1), options, context);
    EXPECT_TRUE(same_bits(together, alone));
  }
}

TEST_P(Attention, TakesAnyStridesAndStaysInsideItsOperands) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    std::mt19937 random(seed);
    const Index queries = 1 + random() % 30, keys = 1 + random() % 140,
                size = seed < 8 ? 4 : 1 + random() % 35;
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
    AttentionOptions options{.causal = seed % 3 == 0,
                             .mask = guarded[3]->view(),
                             .arithmetic = seed % 4 < 2 ? Arithmetic::full : Arithmetic::int16};
    attention(guarded[0]->view(), guarded[1]->view(), guarded[2]->view(), *guarded[4], options, context);
    options.mask = scattered[3].view();
    attention(scattered[0], scattered[1], scattered[2], scattered[4], options, context);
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

TEST_P(Attention, InInt16WhatIsNotFiniteSpoilsOnlyThoseWhoSeeIt) {
  const Tensor q = noise({140, 9}, 1);
  Tensor k = noise({140, 9}, 2), v = noise({140, 9}, 3), clean(DType::f32, q.shape()),
         spoiled(DType::f32, q.shape());
  const AttentionOptions options{.causal = true, .window = 20, .arithmetic = Arithmetic::int16};
  attention(q, k, v, clean, options, context);
  for (const auto& [operand, token, value] :
       {std::tuple{&k, 5, -INFINITY}, {&k, 35, NAN}, {&v, 65, INFINITY}, {&v, 120, NAN}}) {
    operand->data<float>()[token * 9 + 4] = value;
    assign(clean.view().slice(0, token, token + 20), {NAN});
  }
  attention(q, k, v, spoiled, options, context);
  EXPECT_TRUE(same_bits(spoiled, clean));
}

}  // namespace
}  // namespace oarlock::test
