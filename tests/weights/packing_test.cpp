#include <cmath>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;

OARLOCK_TEST_ON_EACH_ISA(Weights);

TEST_P(Weights, RoundsEachValueToItsNearest) {
  const Tensor weight = random_tensor(DType::f32, {21, 96}, 1);
  const auto stored_as = [&](Storage storage) { return unpacked(pack(weight, {storage}, context), context); };
  EXPECT_TRUE(same_bits(stored_as(Storage::bf16), rounded_to(DType::bf16, weight)));
  EXPECT_TRUE(same_bits(stored_as(Storage::f16), rounded_to(DType::f16, weight)));
  EXPECT_TRUE(holds(stored_as(Storage::int8), values_of(weight), 0.501 / 127));
  // A value opposite to its group's extreme is clipped by up to one step.
  EXPECT_TRUE(holds(stored_as(Storage::int4), values_of(weight), 1.0 / 8));
}

TEST_P(Weights, ExactPicksTheNarrowestStorageThatLosesNothing) {
  const auto exact = [&](double value) {
    return pack(tensor_of(DType::f32, {2, 2}, {1, 0, -2, value}), {Storage::exact}, context);
  };
  EXPECT_EQ(exact(1 + 0x1p-7).storage(), Storage::bf16);
  EXPECT_EQ(exact(0x1p100).storage(), Storage::bf16);
  EXPECT_EQ(exact(1 + 0x1p-10).storage(), Storage::f16);
  EXPECT_EQ(exact(1 + 0x1p-11).storage(), Storage::f32);
  PackedWeight weight = exact(3);
  EXPECT_THROW(repack(tensor_of(DType::f32, {2, 2}, {0.1}), weight, context), Error);
  EXPECT_TRUE(holds(unpacked(weight), {1, 0, -2, 3}));
}

TEST_P(Weights, RefusesToQuantizeWhatIsNotFinite) {
  for (const double bad : {std::nan(""), HUGE_VAL}) {
    for (const Storage storage : {Storage::int8, Storage::int4}) {
      EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "finite", [&] {
        pack(tensor_of(DType::f32, {1, 3}, {1, bad, 2}), {storage}, context);
      }));
    }
  }
}

TEST_P(Weights, GathersRowsFromEachStorage) {
  const Tensor weight = random_tensor(DType::f32, {37, 300}, 1);
  const Tensor ids = tensor_of(DType::i64, {4}, {36, 0, 17, 36});
  for (const Storage storage :
       {Storage::f64, Storage::f32, Storage::bf16, Storage::f16, Storage::int8, Storage::int4}) {
    const PackedWeight table = pack(weight, {storage}, context);
    const Tensor all = unpacked(table);
    const ScatteredArray rows(table.dtype(), {4, 300}, 5);
    gather_rows(table, ids, rows, context);
    for (Index i = 0; i < 4; ++i)
      EXPECT_TRUE(same_bits(rows.view().select(0, i), all.view().select(0, ids.data<Index>()[i])));
    EXPECT_TRUE(rows.gaps_are_untouched());
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, "37", [&] {
      gather_rows(table, tensor_of(DType::i64, {4}, {0, 1, 37, 2}), rows, context);
    }));
  }
}

TEST_P(Weights, OnlyWideWeightsTakeSparseUpdates) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Tensor dense = random_tensor(dtype, {37, 3000}, 1);
    PackedWeight packed = pack(dense);
    const Tensor ids = tensor_of(DType::i64, {4}, {36, 2, 36, 17}),
                 values = random_tensor(dtype, {4, 3000}, 2);
    add_to({37, ids, values}, packed, -0.5, on(2));
    add_to({37, ids, values}, dense, -0.5);
    EXPECT_TRUE(same_bits(unpacked(packed), dense));
    EXPECT_TRUE(refuses(ErrorCode::out_of_range, "-1", [&] {
      add_to({37, tensor_of(DType::i64, {4}, {0, 1, 2, -1}), values}, packed);
    }));
    EXPECT_TRUE(same_bits(unpacked(packed), dense));
    PackedWeight narrow = pack(dense, {Storage::bf16});
    EXPECT_TRUE(refuses(ErrorCode::unsupported, "bf16", [&] { add_to({37, ids, values}, narrow); }));
  }
}

}  // namespace
}  // namespace oarlock::test
