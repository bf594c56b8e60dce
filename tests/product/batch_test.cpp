#include <cmath>
#include <random>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;
using Indices = std::vector<Index>;

void randomize(std::initializer_list<View> views, unsigned seed) {
  for (const View& view : views) assign(view, random_integers(view.size(), ++seed));
}

/// `matmul` of operands that have the result's rank, one matrix at a time.
Values reference_matmul(const ConstView& a, const ConstView& b, const ConstView& c, double alpha,
                        double beta) {
  if (c.rank() == 2) return reference_product(a, b, c, alpha, beta).values;
  Values all;
  for (Index i = 0; i < c.shape(0); ++i) {
    const Values part = reference_matmul(a.select(0, a.shape(0) == 1 ? 0 : i),
                                         b.select(0, b.shape(0) == 1 ? 0 : i), c.select(0, i), alpha, beta);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

ConstView sequence(const ConstView& rows, const Indices& offsets, std::size_t s) {
  return rows.slice(0, offsets[s], offsets[s + 1]);
}

OARLOCK_TEST_ON_EACH_ISA(Batches);

TEST_P(Batches, MatmulBroadcastsOverAnyStrides) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const Index most = seed % 4 == 0 ? 60 : 10;
    const Index p = random() % 4, q = 1 + random() % 5, m = 1 + random() % most, n = 1 + random() % most,
                k = random() % most;
    const auto or_one = [&](Index length) { return random() % 3 == 0 ? 1 : length; };
    const DType dtype = seed % 3 == 0 ? DType::f64 : DType::f32;
    const ScatteredArray a(dtype, {p, or_one(q), m, k}, random()),
        b(dtype, {or_one(p), or_one(q), k, n}, random());
    const ScatteredArray c(dtype, matmul_shape(a.view().shape(), b.view().shape()), random());
    randomize({a, b, c}, seed);
    const double alpha = seed % 13 == 0 ? 0 : 2;
    const Values expected = reference_matmul(a, b, c, alpha, seed % 2);

    Tensor plain = Tensor::copy_of(c);
    matmul(Tensor::copy_of(a), Tensor::copy_of(b), plain, {alpha, seed % 2}, context);
    matmul(a, b, c, {alpha, seed % 2}, on(3));
    ASSERT_EQ(values_of(plain), expected) << seed;
    ASSERT_EQ(values_of(c), expected) << seed;
    ASSERT_TRUE(c.gaps_are_untouched());
  }
}

TEST_P(Batches, SmallTransposedOperandsAreCopiedForEachMember) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor a = tensor_of(dtype, {900, 13, 19}, random_integers(900 * 13 * 19, 1));
    const Tensor b = tensor_of(dtype, {900, 21, 19}, random_integers(900 * 21 * 19, 2));
    Tensor c = tensor_of(dtype, {900, 13, 21}, {1});
    const Values expected = reference_matmul(a, b.t(), c, 1, 2);
    matmul(a, b.t(), c, {.beta = 2}, on(2));
    EXPECT_EQ(values_of(c), expected);
  }
}

TEST_P(Batches, MatmulTakesVectors) {
  const Tensor stack = tensor_of(DType::f32, {2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}),
               v = tensor_of(DType::f32, {2}, {1, 10});
  Tensor pairs(DType::f32, {2, 2}), one(DType::f32, {});
  matmul(stack, v, pairs, {}, context);
  EXPECT_TRUE(holds(pairs, {21, 43, 65, 87}));
  matmul(v, stack, pairs, {}, context);
  EXPECT_TRUE(holds(pairs, {31, 42, 75, 86}));
  matmul(v, v, one, {}, context);
  EXPECT_TRUE(holds(one, {101}));
  gemv(stack.view().select(0, 0).t(), v, pairs.view().select(1, 0), {.beta = 1}, context);
  EXPECT_TRUE(holds(pairs, {62, 42, 117, 86}));
  EXPECT_EQ(matmul_shape({7, 1, 2, 3}, {5, 3, 4}), Dims(7, 5, 2, 4));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "[7] and [5] do not broadcast", [] {
    matmul_shape({7, 2, 3}, {5, 3, 4});
  }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "at least 1-D", [&] { matmul(one, v, pairs); }));
}

TEST_P(Batches, AMatrixDependsOnNeitherItsNeighboursNorTheThreads) {
  for (const auto& [count, order] : {std::pair{900, 3}, {300, 8}, {90, 16}, {40, 23}, {3, 100}}) {
    const GuardedArray a(DType::f32, {count, order, order}), b(DType::f32, {count, order, order}),
        c(DType::f32, {count, order, order});
    assign(a, random_values(a.view().size(), 1));
    assign(b, random_values(b.view().size(), 2));
    assign(a.view().select(0, 1), {std::nan("")});
    assign(c, {std::nan("")});
    matmul(a, b, c, {}, on(4));
    for (const int index : {0, 2, count - 1}) {
      Tensor alone(DType::f32, {order, order});
      gemm(a.view().select(0, index), b.view().select(0, index), alone, {}, context);
      ASSERT_TRUE(same_bits(c.view().select(0, index), alone));
    }
  }
}

TEST_P(Batches, AttentionHeadsAreSlicesOfOneBuffer) {
  Tensor buffer(DType::f32, {9, 4, 3, 9});  // Tokens; queries, keys, values and output; heads; width.
  randomize({buffer}, 1);
  const auto heads = [&](int part) { return buffer.view().select(1, part).swap_axes(0, 1); };
  const Values expected = reference_matmul(heads(0), heads(1).t(), heads(3), 1, 0);
  matmul(heads(0), heads(1).t(), heads(3), {}, context);
  EXPECT_TRUE(holds(heads(3), expected));
}

TEST_P(Batches, GroupedProductsKeepTheirOwnShapes) {
  std::vector<std::unique_ptr<ScatteredArray>> arrays;
  std::vector<GemmArguments> products;
  std::vector<Values> expected;
  std::mt19937 random(1);
  const auto array = [&](Index rows, Index columns) {
    const View& made =
        arrays.emplace_back(std::make_unique<ScatteredArray>(DType::f64, Dims{rows, columns}, random()))
            ->view();
    randomize({made}, random());
    return made;
  };
  for (int index = 0; index < 60; ++index) {
    const auto size = [&]() -> Index { return index == 20 ? 190 : random() % 30; };
    const Index m = size(), n = size(), k = size();
    const auto& product =
        products.emplace_back(GemmArguments{array(m, k), array(k, n), array(m, n), {index % 3, index % 2}});
    expected.push_back(reference_product(product.a, product.b, product.c, index % 3, index % 2).values);
  }
  grouped_gemm(products, on(3));
  for (std::size_t index = 0; index < products.size(); ++index)
    EXPECT_EQ(values_of(products[index].c), expected[index]) << index;
  grouped_gemm({}, context);
}

TEST(Grouped, RefusesProductsThatDependOnEachOther) {
  const Tensor ones = tensor_of(DType::f32, {2, 2}, {1});
  Tensor out = Tensor::zeros(DType::f32, {2, 6});
  const auto block = [&](Index first) { return out.view().slice(1, first, first + 2); };
  const auto run = [](const std::vector<GemmArguments>& products) { grouped_gemm(products); };
  EXPECT_TRUE(refuses(ErrorCode::overlap, "c of product 1 overlaps c of product 0", [&] {
    run({{ones, ones, block(1)}, {ones, ones, block(0)}});
  }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "c of product 0 overlaps b of product 1", [&] {
    run({{ones, ones, block(4)}, {ones, block(3), block(0)}});
  }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "in product 1", [&] {
    run({{ones, ones, block(0)}, {ones, ones, out}});
  }));
  EXPECT_TRUE(holds(out, {0}));
  run({{ones, ones, block(4)}, {ones, ones, block(0)}, {ones, ones, block(2)}});
  EXPECT_TRUE(holds(out, {2}));
}

TEST_P(Batches, EachSequenceMeetsItsOwnMatrixOrWeight) {
  const Indices offsets{0, 0, 1, 60, 60, 63, 260, 260};
  const ScatteredArray x(DType::f32, {260, 45}, 1), matrices(DType::f32, {7, 45, 70}, 2),
      y(DType::f32, {260, 70}, 3), bias(DType::f32, {7, 70}, 5);
  randomize({x, matrices, bias}, 1);
  ragged_matmul(x, offsets, matrices, y, {}, on(3));
  std::vector<PackedWeight> weights;
  for (std::size_t s = 0; s < 7; ++s) {
    const ConstView matrix = matrices.view().select(0, s);
    EXPECT_EQ(values_of(sequence(y, offsets, s)),
              reference_product(sequence(x, offsets, s), matrix, sequence(y, offsets, s)).values);
    weights.push_back(pack(matrix.t()));
  }

  std::vector<const PackedWeight*> experts;
  for (std::size_t s = 0; s < 7; ++s) experts.push_back(&weights[s % 4]);
  ragged_linear(x, offsets, experts, y, {bias, Activation::silu, 0.01}, on(3));
  for (std::size_t s = 0; s < 7; ++s) {
    Tensor alone(DType::f32, sequence(y, offsets, s).shape());
    linear(sequence(x, offsets, s), *experts[s], alone, {bias.view().select(0, s), Activation::silu, 0.01});
    EXPECT_TRUE(same_bits(sequence(y, offsets, s), alone));
  }
  EXPECT_TRUE(y.gaps_are_untouched());
}

TEST_P(Batches, RaggedAttentionNeedsNoPadding) {
  const Indices queries{0, 3, 3, 4, 70, 72}, keys{0, 5, 7, 8, 58, 58};
  for (unsigned seed = 0; seed < 6; ++seed) {
    const ScatteredArray q(DType::f32, {72, 3, 20}, seed), k(DType::f32, {58, 3, 20}, seed + 1),
        out(DType::f32, {72, 3, 20}, seed + 2);
    const ScatteredArray scores(DType::f32, {ragged_scores_size(queries, keys, 3)}, seed + 3);
    ASSERT_EQ(scores.view().size(), 3 * (15 + 1 + 66 * 50));
    randomize({q, k}, seed);
    ragged_scores(q, queries, k, keys, scores, {.alpha = 2}, on(1 + seed % 3));
    ragged_combine(scores, queries, k, keys, out, {}, on(1 + seed % 3));
    Index start = 0;
    for (std::size_t s = 0; s < 5; ++s) {
      const ConstView left = sequence(q, queries, s).swap_axes(0, 1),
                      right = sequence(k, keys, s).swap_axes(0, 1);
      const ConstView mixed = sequence(out, queries, s).swap_axes(0, 1);
      const Index size = 3 * left.shape(1) * right.shape(1);
      const ConstView block =
          scores.view().slice(0, start, start + size).reshape({3, left.shape(1), right.shape(1)});
      EXPECT_EQ(values_of(block), reference_matmul(left, right.t(), block, 2, 0));
      EXPECT_EQ(values_of(mixed), reference_matmul(block, right, mixed, 1, 0));
      start += size;
    }
    EXPECT_TRUE(scores.gaps_are_untouched() && out.gaps_are_untouched());
  }
}

TEST(Ragged, NamesTheOffsetThatIsBroken) {
  const Tensor x = tensor_of(DType::f32, {4, 2}, {1}), matrices = tensor_of(DType::f32, {2, 2, 2}, {1});
  Tensor y = tensor_of(DType::f32, {4, 2}, {9});
  const auto refuses_offsets = [&](const Indices& offsets, std::string_view words) {
    return refuses(ErrorCode::invalid_argument, words, [&] { ragged_matmul(x, offsets, matrices, y); });
  };
  EXPECT_TRUE(refuses_offsets({}, "offsets is empty"));
  EXPECT_TRUE(refuses_offsets({1, 2, 4}, "offsets[0] is 1"));
  EXPECT_TRUE(refuses_offsets({0, 5, 4}, "offsets[2] is 4, which falls from 5"));
  EXPECT_TRUE(refuses_offsets({0, 2, 3}, "offsets[2] is 3 but must be the row count, 4"));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "must be [1, 2, 2]", [&] {
    ragged_matmul(x, Indices{0, 4}, matrices, y);
  }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "2 sequences but 1", [&] {
    ragged_scores_size(Indices{0, 1, 4}, Indices{0, 4});
  }));
  EXPECT_TRUE(holds(y, {9}));
  ragged_matmul(x.view().slice(0, 0, 0), Indices{0}, matrices.view().slice(0, 0, 0), y.view().slice(0, 0, 0));
}

}  // namespace
}  // namespace oarlock::test
