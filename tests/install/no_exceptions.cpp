#include <oarlock/oarlock.h>

#include <oarlock/oarlock.hpp>

int main() {
  const std::array<float, 2> values{3, 4};
  std::array<float, 1> y{};
  oarlock::linear(oarlock::view(values), oarlock::pack(oarlock::view(values, {1, 2})), oarlock::view(y));
  oarlock_model* model = nullptr;
  return y[0] == 25 && oarlock_load("no such file", nullptr, &model) == OARLOCK_IO ? 0 : 1;
}
