#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cuda/places.hpp"
#include "core/convert.hpp"
#include "support/vector_conformance.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_IN_EACH_PLACE(Vectors);
OARLOCK_TEST_IN_EACH_PLACE(SparseRows);

constexpr std::array real_types{DType::f32, DType::f64};

std::vector<DType> all_types() {
  std::vector<DType> types;
  for (int number = 0; number <= static_cast<int>(DType::boolean); ++number) types.push_back(DType(number));
  return types;
}

Tensor converted(const ConstView& vector, DType dtype) {
  Tensor result(dtype, vector.shape());
  converter(vector.dtype(), dtype)(vector.data(), 1, result.data(), 1, vector.size());
  return result;
}

TEST_P(Vectors, TransfersTakeAnyStrides) {
  const Dims shape{3, 4, 5};
  const Values values = random_values(60, 1);
  for (unsigned seed = 0; seed < 6; ++seed) {
    const ScatteredArray from(DType::f64, shape, seed), middle(DType::f64, shape, seed + 10),
        to(DType::f64, shape, seed + 20);
    assign(from, values);
    const View twin = output(middle);
    transfer(from.view(), twin);
    transfer(twin, to);
    EXPECT_TRUE(holds(here(Tensor::copy_of(twin).clone()), values));
    fetch();
    EXPECT_TRUE(holds(to.view(), values));
    EXPECT_TRUE(middle.gaps_are_untouched() && to.gaps_are_untouched());
  }
  EXPECT_TRUE(holds(here(Tensor::zeros(DType::i16, {37}, GetParam())), {0}));
  EXPECT_EQ(here(Tensor::zeros(DType::f32, {0, 3}, GetParam())).shape(), Dims(0, 3));
  Tensor wrong(DType::f32, {2});
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "to is f32",
                      [&] { transfer(Tensor(DType::f64, {2}, GetParam()), wrong); }));
}

TEST_P(Vectors, FillsEveryType) {
  for (const DType dtype : all_types()) {
    Tensor flat = Tensor::zeros(dtype, {40});
    fill(1, output(flat).slice(0, 0, 37));
    fetch();
    Values expected(40);
    std::fill_n(expected.begin(), 37, 1);
    EXPECT_EQ(std::memcmp(flat.data(), tensor_of(dtype, {40}, expected).data(), 40 * size_of(dtype)), 0)
        << name_of(dtype);
    if (is_complex(dtype)) continue;
    const ScatteredArray scattered(dtype, {3, 7}, 5);
    fill(1, output(scattered));
    fetch();
    EXPECT_TRUE(holds(scattered.view(), {1}) && scattered.gaps_are_untouched()) << name_of(dtype);
  }
}

TEST_P(Vectors, ConvertsEveryPairOfTypes) {
  const Values edges{0,   -0.0,  1,    -1,  0.5,  -2.5, 127,   128,       -129, 255.9,
                     257, 65520, 1e-7, 3e9, -3e9, 1e19, 1e300, -infinity, nan,  1 + 0x1p-8 + 0x1p-40};
  const Tensor doubles = tensor_of(DType::f64, {edges.size()}, edges);
  for (const DType from : all_types()) {
    Tensor x = converted(doubles, from);
    // Through a double this would round to even, and so downwards, in f32.
    if (from == DType::i64) x.data<Index>()[0] = (Index{1} << 60) + (Index{1} << 36) + 1;
    for (const DType to : all_types()) {
      if (is_complex(from) && !is_complex(to)) continue;
      Tensor y(to, x.shape()), expected = converted(x, to);
      copy(there(x), output(y));
      fetch();
      const auto parts = [&](const Tensor& all) {
        return is_complex(to)
                   ? ConstView(all.data(), to == DType::c64 ? DType::f32 : DType::f64, {2 * all.size()})
                   : all;
      };
      EXPECT_TRUE(same_bits(parts(y), parts(expected))) << name_of(from) << " to " << name_of(to);
    }
  }
}

TEST_P(Vectors, ElementwiseOperationsAndReductions) {
  const auto expect_all = [&](const View& a, const View& b, const View& y) {
    assign(a, random_integers(a.size(), 1, 1, 4));
    assign(b, random_integers(b.size(), 2, 1, 4));
    const Values first = values_of(a), second = values_of(b.broadcast_to(y.shape()));
    for (const ElementwiseCase& operation : elementwise_cases) {
      for (const bool is_in_place : {false, true}) {
        assign(y, first);
        Values expected = first;
        for (std::size_t i = 0; i < expected.size(); ++i)
          expected[i] = operation.expected(first[i], second[i], first[i]);
        const View result = output(y);
        operation.run(is_in_place ? result : there(a), there(b), result, {});
        fetch();
        ASSERT_TRUE(holds(y, expected, operation.tolerance)) << operation.name;
      }
    }
    EXPECT_EQ(dot(there(a), there(b).broadcast_to(a.shape())),
              std::inner_product(first.begin(), first.end(), second.begin(), 0.0));
    EXPECT_EQ(asum(there(a)), std::accumulate(first.begin(), first.end(), 0.0));
    EXPECT_EQ(iamax(there(a)), first.empty() ? -1 : std::ranges::max_element(first) - first.begin());
  };
  for (const DType dtype : real_types) {
    for (const int length : {0, 1, 8, 303}) {
      Tensor a(dtype, {length}), b(dtype, {length}), y(dtype, {length + 1});
      expect_all(a, b, y.view().slice(0, 0, length));
      expect_all(a, b, y.view().slice(0, 1, length + 1));
    }
    for (unsigned seed = 0; seed < 3; ++seed) {
      const ScatteredArray y(dtype, {2, 5, 7}, seed);
      expect_all(ScatteredArray(dtype, {2, 5, 7}, seed + 10), ScatteredArray(dtype, {5, 1}, seed + 20), y);
      EXPECT_TRUE(y.gaps_are_untouched());
    }
  }
}

TEST_P(Vectors, SpecialValuesAndActivations) {
  Values inputs = random_values(50, 1);
  for (double& value : inputs) value *= 6;
  for (const DType dtype : real_types) {
    const Tensor x = tensor_of(dtype, {50}, inputs),
                 special = tensor_of(dtype, {3}, {-infinity, infinity, nan});
    for (int number = 1; number <= static_cast<int>(last_activation); ++number) {
      const auto activation = static_cast<Activation>(number);
      Tensor y(dtype, {50}), limits(dtype, {3});
      activate(activation, there(x), output(y));
      activate(activation, there(special), output(limits));
      fetch();
      Values expected = values_of(x);
      for (double& value : expected) value = static_cast<double>(reference_activation(activation, value));
      EXPECT_TRUE(holds(y, expected, dtype == DType::f32 ? 2e-6 : 4e-15)) << number;
      const auto far_up = static_cast<double>(reference_activation(activation, 1e30));
      EXPECT_TRUE(
          holds(limits, {activation == Activation::tanh ? -1.0 : 0, far_up < 1e9 ? far_up : infinity, nan}));
    }
  }
  Tensor many = tensor_of(DType::f32, {500}, {1}), scaled(DType::f32, {2});
  many.data<float>()[7] = infinity;
  many.data<float>()[402] = many.data<float>()[411] = nan;
  EXPECT_EQ(iamax(there(many)), 402);
  scale(0.5, there(tensor_of(DType::i8, {2}, {-128, 3})), output(scaled));
  fetch();
  EXPECT_TRUE(holds(scaled, {-64, 1.5}));
}

/// Ids with short and long runs, and values whose sums show their order.
struct Gradient {
  static constexpr Index height = 40, width = 3;

  Gradient(DType dtype, Index count, unsigned seed)
      : ids(DType::i64, {count}, seed), values(dtype, {count, width}, seed + 1) {
    Values numbers = random_values(count, seed);
    for (double& id : numbers) id = std::floor(id * id * id * id * height);
    assign(ids, numbers);
    assign(values, random_values(count * width, seed));
  }
  operator SelectedRowsView() const { return {height, ids.view(), values.view()}; }

  ScatteredArray ids, values;
};

TEST_P(SparseRows, GiveTheBitsOfTheCpu) {
  const auto twin = [&](const SelectedRowsView& rows) {
    return SelectedRowsView{rows.height, there(rows.rows), there(rows.values)};
  };
  const auto expect_same = [&](const SelectedRows& actual, const SelectedRows& expected) {
    EXPECT_TRUE(same_bits(here(actual.rows()), expected.rows()));
    EXPECT_TRUE(same_bits(here(actual.values()), expected.values()));
  };
  for (const DType dtype : real_types) {
    for (const Index count : {0, 1, 200}) {
      const Gradient first(dtype, count, 1), second(dtype, 9, 5);
      const std::array<SelectedRowsView, 2> both{first, second}, twins{twin(first), twin(second)};
      expect_same(merge(twins[0]).clone(), merge(first));
      expect_same(merge(twins), merge(both));
      expect_same(average(twins), average(both));
      expect_same(add(twins[0], twins[1]), add(first, second));

      const auto expect_update = [&](const auto& update) {
        const ScatteredArray table(dtype, {Gradient::height, Gradient::width}, 3);
        assign(table, random_values(table.view().size(), 4));
        Tensor expected = Tensor::copy_of(table.view());
        update(first, expected);
        update(twin(first), output(table));
        fetch();
        EXPECT_TRUE(same_bits(table.view(), expected) && table.gaps_are_untouched());
      };
      expect_update([](const SelectedRowsView& rows, const View& table) { add_to(rows, table, -0.3); });
      expect_update([](const SelectedRowsView& rows, const View& table) {
        add_to(rows, Tensor::copy_of(table), table);
      });
      expect_update([](const SelectedRowsView& rows, const View& table) { to_dense(rows, table); });
      for (const RowUpdate kind :
           {RowUpdate::assign, RowUpdate::subtract, RowUpdate::multiply, RowUpdate::divide})
        expect_update(
            [=](const SelectedRowsView& rows, const View& table) { update_rows(kind, rows, table); });
    }
  }
}

TEST_P(SparseRows, MergeAndGatherKnownRows) {
  const std::array<Index, 3> ids{Index{1} << 62, 1, Index{1} << 62};
  const SelectedRows merged = merge(
      {(Index{1} << 62) + 1, there(view(ids)), there(tensor_of(DType::f32, {3, 2}, {1, 2, 10, 20, 3, 4}))});
  EXPECT_TRUE(holds(here(merged.rows()), {1, 0x1p62}));
  EXPECT_TRUE(holds(here(merged.values()), {10, 20, 4, 6}));

  Tensor out(DType::i16, {3, 2});
  gather_rows(there(tensor_of(DType::i16, {2, 3}, {1, 2, 3, 4, 5, 6})).t(),
              there(tensor_of(DType::i64, {3}, {2, 0, 2})), output(out));
  fetch();
  EXPECT_TRUE(holds(out, {3, 6, 1, 4, 3, 6}));
}

TEST_P(SparseRows, ABadIdLeavesTheTableAlone) {
  for (const double bad : {4.0, -1.0, 0x1p32 + 1}) {
    Tensor table = tensor_of(DType::f32, {4, 2}, {7});
    const SelectedRowsView rows{4, there(tensor_of(DType::i64, {3}, {0, bad, 9})),
                                there(tensor_of(DType::f32, {3, 2}, {1}))};
    const std::string words = text("id {} at position 1", static_cast<Index>(bad));
    const View twin = output(table);
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, words, [&] { add_to(rows, twin); }));
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, words, [&] { to_dense(rows, twin); }));
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, words, [&] { merge(rows); }));
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, words, [&] {
      gather_rows(twin, rows.rows, Tensor(DType::f32, {3, 2}, GetParam()));
    }));
    fetch();
    EXPECT_TRUE(holds(table, {7}));
  }
}

}  // namespace
}  // namespace oarlock::test
