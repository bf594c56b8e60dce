#include "backends/cuda/places.hpp"
#include "linalg/dense.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_IN_EACH_PLACE(Products);

Tensor whole_numbers(DType dtype, const Dims& shape, unsigned seed) {
  Tensor result(dtype, shape);
  assign(result, random_integers(result.size(), seed));
  return result;
}

/// What a result of this type holds once it is rounded.
Values rounded(DType dtype, const Values& values) {
  return values_of(tensor_of(dtype, {values.size()}, values));
}

TEST_P(Products, EveryLayoutAndType) {
  using enum DType;
  unsigned seed = 0;
  const auto expect_product = [&](const View& a, const View& b, const View& c) {
    const auto [alpha, beta] =
        std::vector<std::pair<double, double>>{{2, 0}, {-1, 0.5}, {0, 2}, {1, 0}, {0, 0}}[++seed % 5];
    assign(a, random_integers(a.size(), 1));
    assign(b, random_integers(b.size(), 2));
    assign(c, beta == 0 ? Values{nan} : random_integers(c.size(), 3));
    const Values expected = rounded(c.dtype(), reference_product(a, b, c, alpha, beta).values);
    if (alpha == 0) assign(a, {nan});
    gemm(there(a), there(b), output(c), {alpha, beta});
    fetch();
    EXPECT_TRUE(holds(c, expected)) << text("{} {} {} {}", a.dtype(), a.shape(), a.strides(), b.shape());
  };
  for (const auto& [a_type, b_type, c_type] : {std::array{f32, f32, f32},
                                               {f64, f64, f64},
                                               {bf16, bf16, bf16},
                                               {f16, f16, f32},
                                               {f32, bf16, f16},
                                               {f16, f16, bf16}}) {
    for (const auto& [m, n, k] :
         {std::array{7, 9, 3}, {1, 9, 5}, {9, 1, 5}, {1, 1, 8}, {4, 5, 1}, {2, 3, 0}, {0, 2, 3}}) {
      for (int turned = 0; turned < 8; ++turned) {
        Tensor a(a_type, turned & 1 ? Dims(k, m) : Dims(m, k)),
            b(b_type, turned & 2 ? Dims(n, k) : Dims(k, n)), c(c_type, turned & 4 ? Dims(n, m) : Dims(m, n));
        expect_product(turned & 1 ? a.t() : a.view(), turned & 2 ? b.t() : b.view(),
                       turned & 4 ? c.t() : c.view());
        if (turned >= 4) continue;
        const ScatteredArray scattered(c_type, {m, n}, seed);
        expect_product(ScatteredArray(a_type, {m, k}, seed + 100), ScatteredArray(b_type, {k, n}, seed + 200),
                       scattered);
        EXPECT_TRUE(scattered.gaps_are_untouched());
      }
    }
  }
}

TEST_P(Products, SumsKeepTheirPrecision) {
  Tensor sum(DType::bf16, {1}), exact(DType::f32, {64, 64});
  gemv(there(tensor_of(DType::bf16, {1, 600}, {1})), there(tensor_of(DType::bf16, {600}, {1})), output(sum));
  // TF32 would drop the last bit.
  gemm(there(tensor_of(DType::f32, {64, 64}, {1 + 0x1p-15})), there(tensor_of(DType::f32, {64, 64}, {1})),
       output(exact));
  fetch();
  EXPECT_TRUE(holds(sum, {600}));
  EXPECT_TRUE(holds(exact, {64 + 0x1p-9}));
}

TEST_P(Products, Complex) {
  using Z = std::complex<double>;
  for (const DType dtype : {DType::c64, DType::c128}) {
    for (const Index k : {0, 4}) {
      const Tensor a = stack_of(dtype, {random_dense(dtype, 3, k, 1)}),
                   b = stack_of(dtype, {random_dense(dtype, 5, k, 2)});
      const Tensor before = stack_of(dtype, {random_dense(dtype, 3, 5, 3)});
      Tensor memory(dtype, {16});
      // Aligned only as its parts are.
      const View c(advance(memory.data(), bytes_of(dtype) / 2), dtype, {1, 3, 5});
      copy(before, c);
      matmul(there(a), there(b).t(), output(c), {Z(0, 1), Z(2, -1)});
      fetch();
      Dense error = Dense(a, 0) * Dense(b.t(), 0);
      for (Index i = 0; i < 15; ++i) {
        error.elements[i] = Complex(0, 1) * error.elements[i] +
                            Complex(2, -1) * Dense(before, 0).elements[i] - Dense(c, 0).elements[i];
      }
      EXPECT_TRUE(is_small(error, 1, dtype));
    }
  }
}

TEST_P(Products, BatchesBroadcastAndTakeAnyStrides) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    const DType dtype = seed % 4 == 3 ? DType::f16 : DType::f32;
    const ScatteredArray a(dtype, {3, seed % 2 == 0 ? 2 : 1, 4, 5}, seed),
        c(DType::f32, {3, 2, 4, 6}, seed + 50);
    const ScatteredArray b(DType::f32, {seed % 3 == 0 ? 1 : 3, 2, 5, 6}, seed + 100);
    for (const View& operand : {a.view(), b.view(), c.view()})
      assign(operand, random_integers(operand.size(), seed));
    const Tensor before = Tensor::copy_of(c.view());
    matmul(there(a.view()), there(b.view()), output(c), {2, -1});
    fetch();
    for (int index = 0; index < 6; ++index) {
      const auto one = [&](const ConstView& all) {
        return all.broadcast_to({3, 2, all.shape(2), all.shape(3)}).select(0, index / 2).select(0, index % 2);
      };
      EXPECT_TRUE(
          holds(one(c.view()), reference_product(one(a.view()), one(b.view()), one(before), 2, -1).values))
          << seed;
    }
    EXPECT_TRUE(c.gaps_are_untouched());
  }
}

TEST_P(Products, GroupedAndRagged) {
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
    std::deque<ScatteredArray> arrays;
    std::vector<GemmArguments> products;
    std::vector<Values> expected;
    for (int index = 0; index < 8; ++index) {
      for (const Dims& shape : {Dims(index, 4), Dims(4, 9 - index), Dims(index, 9 - index)})
        assign(arrays.emplace_back(dtype, shape, arrays.size()), random_integers(shape[0] * shape[1], index));
      const View a = arrays.end()[-3], b = arrays.end()[-2], c = arrays.back();
      expected.push_back(rounded(dtype, reference_product(a, b, c, index % 3, 1).values));
      products.push_back({there(a), there(b), output(c), {index % 3, 1}});
    }
    grouped_gemm(products);
    fetch();
    for (int index = 0; index < 8; ++index) EXPECT_TRUE(holds(arrays[3 * index + 2].view(), expected[index]));
  }

  const std::array<Index, 4> offsets{0, 3, 3, 8};
  const Tensor queries = whole_numbers(DType::f32, {8, 2, 4}, 1),
               keys = whole_numbers(DType::f32, {8, 2, 4}, 2);
  Tensor scores(DType::f32, {ragged_scores_size(offsets, offsets, 2)}), expected(DType::f32, scores.shape());
  ragged_scores(queries, offsets, keys, offsets, expected);
  ragged_scores(there(queries), offsets, there(keys), offsets, output(scores));
  fetch();
  EXPECT_TRUE(holds(scores, values_of(expected)));
}

TEST_P(Products, DenseLayers) {
  unsigned seed = 0;
  for (const Storage storage : {Storage::f32, Storage::f64, Storage::bf16, Storage::f16}) {
    const DType dtype = storage == Storage::f64 ? DType::f64 : DType::f32;
    for (const Index inputs : {0, 7, 16}) {
      const Tensor w = whole_numbers(dtype, {inputs, 9}, 1);
      const PackedWeight weight = pack(there(w).t(), {.storage = storage}).clone();
      for (int number = 0; number <= static_cast<int>(last_activation); ++number) {
        const ScatteredArray x(dtype, {5, inputs}, ++seed), y(dtype, {5, 9}, seed + 100),
            bias(dtype, {9}, seed + 200);
        for (const View& operand : {x.view(), y.view(), bias.view()})
          assign(operand, random_integers(operand.size(), seed));
        const bool has_bias = seed % 4 != 0;
        const LinearOptions options{
            .bias = has_bias ? there(bias.view()) : View(),
            .activation = static_cast<Activation>(number),
            .alpha = 0.125,
            .beta = seed % 3 == 0 ? 2.0 : 0.0,
            .arithmetic = storage == Storage::bf16 && seed % 2 == 0 ? Arithmetic::bf16 : Arithmetic::full};
        Values expected = reference_product(x.view(), w, y.view(), options.alpha, options.beta).values;
        for (std::size_t i = 0; i < expected.size(); ++i) {
          const double sum = expected[i] + (has_bias ? values_of(bias.view())[i % 9] : 0);
          expected[i] = static_cast<double>(reference_activation(options.activation, sum));
        }
        linear(there(x.view()), weight, output(y), options);
        fetch();
        EXPECT_TRUE(holds(y.view(), expected, dtype == DType::f32 ? 4e-6 : 1e-14) && y.gaps_are_untouched())
            << seed;
      }
    }
  }
  Tensor y(DType::f32, {16, 16});
  linear(there(tensor_of(DType::f32, {16, 16}, {nan})), pack(there(whole_numbers(DType::f32, {16, 16}, 1))),
         output(y), {.activation = Activation::relu});
  fetch();
  EXPECT_TRUE(holds(y, {nan}));
}

TEST_P(Products, APackedWeightIsStillAMatrix) {
  const Tensor ids = tensor_of(DType::i64, {2}, {2, 2});
  PackedWeight weight = pack(Tensor::zeros(DType::f32, {3, 2}, GetParam()));
  EXPECT_EQ(weight.place(), GetParam());
  repack(there(tensor_of(DType::f32, {3, 2}, {1, 2, 3, 4, 5, 6})), weight);
  add_to({3, there(ids), there(tensor_of(DType::f32, {2, 2}, {1, 2, 3, 4}))}, weight, 10);

  Tensor dense(DType::f32, {3, 2}), rows(DType::f32, {2, 2}), dx(DType::f32, {2}), y(DType::f32, {2, 3});
  const PackedWeight narrow = pack(there(tensor_of(DType::bf16, {3, 2}, {1, 0, 0, 1, 7, 8})));
  unpack(weight, output(dense));
  gather_rows(narrow, there(ids), output(rows));
  linear_transposed(there(tensor_of(DType::f32, {3}, {1, 10, 0})), weight, output(dx));
  ragged_linear(there(tensor_of(DType::f32, {2, 2}, {1})), std::array<Index, 3>{0, 1, 2},
                std::array{&std::as_const(weight), &narrow}, output(y),
                {.bias = there(tensor_of(DType::f32, {3, 2}, {0, 100, 0, 100, 0, 100})).t()});
  fetch();
  EXPECT_TRUE(holds(dense, {1, 2, 3, 4, 45, 66}));
  EXPECT_TRUE(holds(rows, {7, 8, 7, 8}));
  EXPECT_TRUE(holds(dx, {31, 42}));
  EXPECT_TRUE(holds(y, {3, 7, 111, 101, 101, 115}));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "65504", [&] {
    pack(there(tensor_of(DType::f32, {1, 2}, {nan, 7e4})), {.storage = Storage::f16});
  }));
}

}  // namespace
}  // namespace oarlock::test
