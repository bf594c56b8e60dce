#include <map>
#include <random>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Sparse);

using Ids = std::vector<std::int64_t>;

Ids ids_of(const SelectedRows& input) {
  const auto* ids = input.rows().data<std::int64_t>();
  return {ids, ids + input.rows().size()};
}

/// Low ids are the most frequent.
Ids skewed_ids(int count, std::int64_t height, unsigned seed) {
  std::mt19937_64 random(seed);
  Ids ids(count);
  for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % height >> random() % 12);
  return ids;
}

/// Sums in input order, rounding each step to the element type.
std::map<std::int64_t, Values> reference_sums(const Ids& ids, const ConstView& values) {
  const Values all = values_of(values);
  const std::int64_t width = values.shape(1);
  std::map<std::int64_t, Values> sums;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    Values& sum = sums.try_emplace(ids[i], width).first->second;
    for (std::int64_t column = 0; column < width; ++column) {
      const double next = sum[column] + all[i * width + column];
      sum[column] = values.dtype() == DType::f32 ? static_cast<float>(next) : next;
    }
  }
  return sums;
}

void expect_merged(const SelectedRows& merged, const Ids& ids, const ConstView& values) {
  Ids distinct;
  Values sums;
  for (const auto& [id, sum] : reference_sums(ids, values)) {
    distinct.push_back(id);
    sums.insert(sums.end(), sum.begin(), sum.end());
  }
  EXPECT_EQ(ids_of(merged), distinct);
  EXPECT_TRUE(holds(merged.values(), sums));
}

TEST_P(Sparse, RepeatedIdsAccumulate) {
  const Ids ids{4, 1, 4};
  const SelectedRows g(6, view(ids), tensor_of(DType::f32, {3, 2}, {1, 2, 10, 20, 3, 4}));
  const SelectedRows merged = merge(g, context);
  EXPECT_EQ(ids_of(merged), (Ids{1, 4}));
  EXPECT_TRUE(holds(merged.values(), {10, 20, 4, 6}));
  EXPECT_EQ(dot(merged.values(), merged.values(), context), 552);

  const SelectedRows twice = add(g, g, context);
  EXPECT_EQ(ids_of(twice), (Ids{4, 1, 4, 4, 1, 4}));
  Tensor dense = tensor_of(DType::f32, {6, 2}, {std::nan("")});
  to_dense(twice, dense, context);
  EXPECT_TRUE(holds(dense, {0, 0, 20, 40, 0, 0, 0, 0, 8, 12, 0, 0}));

  const float one = 1;
  const SelectedRowsView broadcast{6, view(ids, {2}), view(&one, {2, 2}, {0, 0})};
  EXPECT_TRUE(holds(merge(add(broadcast, broadcast, context), context).values(), {2}));
}

TEST_P(Sparse, MergeSumsInInputOrderWhateverTheHeight) {
  unsigned seed = 0;
  for (const std::int64_t height : {std::int64_t{1}, std::int64_t{50}, std::int64_t{10'000'000}, INT64_MAX}) {
    for (const auto& [count, width] : {std::pair{0, 3}, {1, 1}, {9, 0}, {70, 37}, {9000, 5}}) {
      Ids ids = skewed_ids(count, height, ++seed);
      for (int i = 3; i < count; i += 3) ids[i] = ids[i / 2];
      const Tensor values = random_tensor(seed % 2 == 0 ? DType::f32 : DType::f64, {count, width}, seed);
      expect_merged(merge({height, view(ids), values}, on(1 + static_cast<int>(seed % 3))), ids, values);
    }
  }
}

TEST_P(Sparse, MergesAndAveragesMany) {
  const Ids ids = skewed_ids(900, 5000, 1);
  const ScatteredArray scattered_ids(DType::i64, {900}, 1);
  const ScatteredArray values(DType::f64, {900, 11}, 2);
  copy(view(ids), scattered_ids);
  assign(values, random_values(values.view().size(), 3));
  std::vector<SelectedRowsView> parts;
  for (const auto& [begin, end] : {std::pair{0, 5}, {5, 5}, {5, 900}}) {
    parts.push_back({5000, scattered_ids.view().slice(0, begin, end), values.view().slice(0, begin, end)});
  }
  const SelectedRows merged = merge(parts, context);
  expect_merged(merged, ids, values.view());
  Values thirds = values_of(merged.values());
  for (double& value : thirds) value /= 3;
  EXPECT_TRUE(holds(average(parts, context).values(), thirds));
}

TEST_P(Sparse, AddsToTablesOfAnyLayout) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    const DType dtype = seed % 2 == 0 ? DType::f32 : DType::f64;
    const int width = 1 + 7 * static_cast<int>(seed);
    const Ids ids = skewed_ids(5000, 300, seed);
    const Tensor values = random_tensor(dtype, {5000, width}, seed);
    const SelectedRowsView input{300, view(ids), values};
    Values expected(300 * width);
    for (const auto& [id, sum] : reference_sums(ids, values)) {
      for (int column = 0; column < width; ++column) expected[id * width + column] = -2 * sum[column];
    }
    const GuardedArray table(dtype, {300, width});
    const ScatteredArray out(dtype, {300, width}, seed);
    assign(table, {0});
    add_to(input, table.view(), out, -2, context);
    EXPECT_TRUE(holds(table, {0}));
    EXPECT_TRUE(holds(out, expected));
    EXPECT_TRUE(out.gaps_are_untouched());
    add_to(input, table.view(), -2, on(3));
    EXPECT_TRUE(holds(table, expected));
  }
}

TEST_P(Sparse, UpdatesMergeFirst) {
  const Ids ids{2, 0, 2};
  const SelectedRows g(3, view(ids), tensor_of(DType::f32, {3, 1}, {1, 2, 3}));
  for (const auto& [update, expected] : {std::pair{RowUpdate::assign, Values{2, 8, 4}},
                                         {RowUpdate::subtract, {6, 8, 4}},
                                         {RowUpdate::multiply, {16, 8, 32}},
                                         {RowUpdate::divide, {4, 8, 2}}}) {
    Tensor table = tensor_of(DType::f32, {3, 1}, {8});
    update_rows(update, g, table, context);
    EXPECT_TRUE(holds(table, expected));
  }
}

TEST_P(Sparse, GathersRowsOfAnyType) {
  const Ids ids = skewed_ids(6000, 40, 1);
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::i8}) {
    for (const int width : {3, 20}) {
      const Values all = random_integers(40 * width, 1, -99, 99);
      Values expected;
      for (const std::int64_t id : ids)
        expected.insert(expected.end(), all.begin() + id * width, all.begin() + (id + 1) * width);
      const GuardedArray table(dtype, {40, width});
      const GuardedArray out(dtype, {6000, width});
      const ScatteredArray scattered(dtype, {6000, width}, width);
      assign(table, all);
      gather_rows(table.view(), view(ids), out, on(2));
      gather_rows(table.view(), view(ids), scattered, context);
      EXPECT_TRUE(holds(out, expected));
      EXPECT_TRUE(holds(scattered, expected));
    }
  }
}

TEST(SparseRefusals, AnIdOutsideTheTableLeavesItUntouched) {
  Tensor table = tensor_of(DType::f32, {4, 2}, {7});
  Tensor values = tensor_of(DType::f32, {2, 2}, {1});
  for (const std::int64_t id : Ids{4, -1, (std::int64_t{1} << 32) + 1}) {
    const Ids ids{0, id};
    const SelectedRowsView input{4, view(ids), values};
    for (const auto& call : std::vector<std::function<void()>>{
             [&] { add_to(input, table.view()); },
             [&] {
               add_to(input, Tensor::zeros(DType::f32, {4, 2}), table);
             },
             [&] { to_dense(input, table); }, [&] { update_rows(RowUpdate::assign, input, table); },
             [&] { gather_rows(table, view(ids), values); }, [&] { merge(input); },
             [&] { add(input, input); }, [&] { const SelectedRows owned(4, view(ids), values); }}) {
      EXPECT_TRUE(refuses(ErrorCode::out_of_range, "id " + std::to_string(id) + " at position 1", call));
    }
  }
  EXPECT_TRUE(holds(table, {7}));
  EXPECT_TRUE(holds(values, {1}));
}

TEST(SparseRefusals, NameTheCause) {
  const Ids ids{0, 1};
  Tensor table = Tensor::zeros(DType::f32, {4, 2});
  const Tensor values = Tensor::zeros(DType::f32, {2, 2});
  const SelectedRowsView input{4, view(ids), values};
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "4 rows but there are 2 ids", [&] {
    merge({4, view(ids), table});
  }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "[4, 2] but another is of [5, 2]", [&] {
    add(input, {5, view(ids), values});
  }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "must be [5, 2]", [&] {
    add_to({5, view(ids), values}, table.view());
  }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "rows is i32", [&] {
    merge({4, Tensor::zeros(DType::i32, {2}), values});
  }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "table overlaps values", [&] {
    add_to({4, view(ids), table.view().slice(0, 1, 3)}, table.view());
  }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "no inputs", [] { average({}); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "height is -1", [&] { merge({-1, view(ids), values}); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "not given", [] { merge(SelectedRows()); }));
}

}  // namespace
}  // namespace oarlock::test
