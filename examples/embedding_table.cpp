// Trains an embedding table by sparse updates. Each token should predict a hidden score through the dot
// product of its row with a fixed direction. A step touches only the rows of its batch, however tall the
// table is.

#include <cstdint>
#include <cstdio>
#include <oarlock/oarlock.hpp>
#include <random>
#include <vector>

int main() {
  constexpr std::int64_t height = 100'000;
  constexpr std::int64_t tokens_in_use = 500;
  constexpr std::int64_t width = 16;
  constexpr std::int64_t batch = 256;
  constexpr double learning_rate = 0.3;
  using oarlock::view;

  auto table = oarlock::Tensor::zeros(oarlock::DType::f32, {height, width});
  const std::vector<float> direction(width, 0.25F);
  std::vector<std::int64_t> ids(batch);
  std::vector<float> scores(batch);
  std::vector<float> errors(batch);
  oarlock::Tensor rows(oarlock::DType::f32, {batch, width});
  std::mt19937 random(1);

  double loss = 0;
  for (int step = 0; step <= 100; ++step) {
    for (std::int64_t i = 0; i < batch; ++i) {
      const auto token = static_cast<std::int64_t>(random() % tokens_in_use);
      ids[i] = token * (height / tokens_in_use);
      scores[i] = static_cast<float>(token % 7 - 3);
    }

    // Forward: errors = table[ids] · direction - scores.
    oarlock::gather_rows(table, view(ids), rows);
    for (std::int64_t i = 0; i < batch; ++i) {
      errors[i] = static_cast<float>(oarlock::dot(rows.view().select(0, i), view(direction)));
    }
    oarlock::sub(view(errors), view(scores), view(errors));
    loss = oarlock::dot(view(errors), view(errors)) / batch;

    // Backward: one row of gradient for each id in the batch. Repeated ids add up.
    oarlock::mul(view(errors, {batch, 1}), view(direction), rows);
    const oarlock::SelectedRows gradient = oarlock::merge({height, view(ids), rows});
    oarlock::add_to(gradient, table.view(), -learning_rate);

    if (step % 20 == 0) {
      std::printf("step %3d: loss %.2e, %d rows updated\n", step, loss,
                  static_cast<int>(gradient.rows().size()));
    }
  }
  return loss < 1e-6 ? 0 : 1;
}
