// Attention's two products over sequences of different lengths, with no padding and no copy of the heads.
// Each sequence is then done again by `matmul`, whose batch axis is the heads.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <oarlock/oarlock.hpp>
#include <vector>

int main() {
  using oarlock::DType;
  using oarlock::Tensor;
  constexpr std::int64_t heads = 4;
  constexpr std::int64_t width = 16;
  const std::vector<std::int64_t> offsets{0, 3, 3, 12};  // The second sequence is empty.

  // One projection writes queries, keys and values side by side.
  Tensor projected(DType::f32, {offsets.back(), 3, heads, width});
  for (std::int64_t i = 0; i < projected.size(); ++i)
    projected.data<float>()[i] = static_cast<float>(i % 7 - 3);
  const auto queries = projected.view().select(1, 0);
  const auto keys = projected.view().select(1, 1);
  const auto values = projected.view().select(1, 2);

  Tensor scores(DType::f32, {oarlock::ragged_scores_size(offsets, offsets, heads)});
  Tensor out(DType::f32, {offsets.back(), heads, width});
  oarlock::ragged_scores(queries, offsets, keys, offsets, scores, {.alpha = 1 / std::sqrt(width)});
  // A model's softmax goes here.
  oarlock::ragged_combine(scores, offsets, values, offsets, out);

  for (std::size_t s = 0; s + 1 < offsets.size(); ++s) {
    const auto by_head = [&](const oarlock::View& rows) {
      return rows.slice(0, offsets[s], offsets[s + 1]).swap_axes(0, 1);
    };
    const std::int64_t length = offsets[s + 1] - offsets[s];
    Tensor block(DType::f32, {heads, length, length});
    oarlock::matmul(by_head(queries), by_head(keys).t(), block, {.alpha = 1 / std::sqrt(width)});
    oarlock::matmul(block, by_head(values), by_head(out), {.beta = -1});
  }
  const double difference = oarlock::asum(out);
  std::printf("the two ways differ by %g\n", difference);
  return difference == 0 ? 0 : 1;
}
