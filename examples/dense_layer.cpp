// Packs a weight once, and runs a dense layer on it with a fused bias and activation.

#include <cstdio>
#include <oarlock/oarlock.hpp>
#include <vector>

int main() {
  using oarlock::view;
  const std::vector<float> weight{1, 2, 3, -4, -5, -6};  // 2 outputs, 3 inputs
  const std::vector<float> bias{0.5F, 0.5F};
  const std::vector<float> x{1, 0, 1, 0, -1, 0};  // 2 rows
  std::vector<float> y(4);

  const oarlock::PackedWeight packed = oarlock::pack(view(weight, {2, 3}));
  oarlock::linear(view(x, {2, 3}), packed, view(y, {2, 2}),
                  {.bias = view(bias), .activation = oarlock::Activation::relu});

  std::printf("%g %g\n%g %g\n", y[0], y[1], y[2], y[3]);
  return y == std::vector<float>{4.5F, 0, 0, 5.5F} ? 0 : 1;
}
