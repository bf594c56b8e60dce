#include "support/support.hpp"

namespace oarlock::test {
namespace {

constexpr std::int64_t huge = std::int64_t{1} << 40;

TEST(View, RearrangesWithoutCopying) {
  const std::vector<float> numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const auto matrix = view(numbers, {3, 4});
  static_assert(std::same_as<decltype(matrix), const ConstView>);
  EXPECT_TRUE(holds(matrix.t().select(0, 1), {1, 5, 9}));
  EXPECT_TRUE(holds(matrix.slice(-1, 2, 4), {2, 3, 6, 7, 10, 11}));
  EXPECT_TRUE(holds(matrix.t().reshape({2, 2, 1, 3}).select(1, 1), {1, 5, 9, 3, 7, 11}));
  EXPECT_TRUE(holds(matrix.select(0, 0).broadcast_to({2, 4}), {0, 1, 2, 3, 0, 1, 2, 3}));
  EXPECT_TRUE(matrix.slice(0, 1, 2).t().is_contiguous());
  EXPECT_FALSE(matrix.t().is_contiguous());
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "without a copy", [&] { matrix.t().reshape({12}); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "no axis 2", [&] { matrix.shape(2); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "[2, 4)", [&] { matrix.slice(0, 2, 4); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "f32, not f64", [&] { matrix.data<double>(); }));
}

TEST(View, RefusesWhatCannotBeMemory) {
  std::array<float, 6> numbers{};
  float* data = numbers.data();
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "negative", [&] { view(data, {2, -1}); }));
  EXPECT_TRUE(refuses(ErrorCode::overflow, "overflows", [&] { view(data, {huge, huge}); }));
  EXPECT_TRUE(refuses(ErrorCode::overflow, "overflows", [&] { view(data, {huge}, {-huge}); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "null", [] { View(nullptr, DType::f32, {1}); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "aligned",
                      [&] { View(reinterpret_cast<char*>(data) + 1, DType::f32, {1}); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "6 elements", [&] { view(std::span(numbers), {2, 4}); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "6 elements", [&] { view(numbers, {2}, {-1}); }));
  EXPECT_EQ(View(nullptr, DType::f32, {0, 3}).size(), 0);
}

TEST(Tensor, OwnsAlignedMemoryAndCopiesOnlyByClone) {
  Tensor tensor = tensor_of(DType::f64, {2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.data()) % 64, 0);
  const Tensor transposed = Tensor::copy_of(tensor.t());
  const Tensor copy = tensor.clone();
  assign(tensor, {0});
  EXPECT_TRUE(holds(transposed, {1, 3, 2, 4}));
  EXPECT_TRUE(holds(copy, {1, 2, 3, 4}));
  EXPECT_TRUE(holds(Tensor::zeros(DType::i16, {3}), {0, 0, 0}));
  EXPECT_TRUE(refuses(ErrorCode::overflow, "overflows", [] { Tensor(DType::f64, {huge, 1 << 22}); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_memory, "cannot allocate", [] {
    Tensor(DType::u8, {huge, 1 << 20});
  }));
}

TEST(Options, KeepATemporaryTensorAlive) {
  static_assert(LinearOptions{.alpha = 2}.alpha == 2);
  LinearOptions options{.bias = tensor_of(DType::f32, {2}, {1, 2})};
  const LinearOptions copied = options;
  options.bias = tensor_of(DType::f32, {2}, {3, 4});
  const linalg::Options solving{.status = tensor_of(DType::i32, {2}, {5, 6})};
  // These would take the memory, had it been freed.
  const Tensor others[] = {Tensor::zeros(DType::f32, {2}), Tensor::zeros(DType::f32, {2}),
                           Tensor::zeros(DType::f32, {2})};
  EXPECT_TRUE(holds(copied.bias, {1, 2}));
  EXPECT_TRUE(holds(options.bias, {3, 4}));
  EXPECT_TRUE(holds(solving.status, {5, 6}));
  options.bias = others[0];
  EXPECT_EQ(options.bias.data(), others[0].data());
  options.bias = {};
  EXPECT_FALSE(options.bias);
}

}  // namespace
}  // namespace oarlock::test
