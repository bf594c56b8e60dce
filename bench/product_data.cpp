#include "product_data.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace bench {
namespace {

Index bytes_of(const std::string& type) {
  return type == "f64" ? 8 : type == "bf16" ? 2 : type == "u8" || type == "i8" ? 1 : 4;
}

double element(std::string_view type, const void* data, Index index) {
  if (type == "f32") return static_cast<const float*>(data)[index];
  if (type == "f64") return static_cast<const double*>(data)[index];
  if (type == "bf16")
    return std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(data)[index]} << 16);
  if (type == "u8") return static_cast<const std::uint8_t*>(data)[index];
  if (type == "i8") return static_cast<const std::int8_t*>(data)[index];
  return static_cast<const std::int32_t*>(data)[index];
}

template <class T, class Convert>
void fill_randomly(void* data, Index count, std::uint64_t state, Convert convert) {
  for (Index i = 0; i < count; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    static_cast<T*>(data)[i] =
        static_cast<T>(convert(static_cast<float>(static_cast<std::int32_t>(state >> 32)) * 0x1p-31F));
  }
}

std::shared_ptr<void> random_array(const std::string& type, Index count, std::uint64_t seed) {
  std::shared_ptr<void> data = allocate(count * bytes_of(type));
  if (type == "f64") fill_randomly<double>(data.get(), count, seed, std::identity());
  if (type == "f32") fill_randomly<float>(data.get(), count, seed, std::identity());
  if (type == "bf16")
    fill_randomly<std::uint16_t>(data.get(), count, seed,
                                 [](float x) { return std::bit_cast<std::uint32_t>(x) >> 16; });
  if (type == "u8")
    fill_randomly<std::uint8_t>(data.get(), count, seed, [](float x) { return x * 127 + 128; });
  if (type == "i8") fill_randomly<std::int8_t>(data.get(), count, seed, [](float x) { return x * 127; });
  return data;
}

struct Types {
  explicit Types(const std::string& type)
      : a(type == "int8" ? "u8" : type),
        b(type == "int8" ? "i8" : type),
        c(type == "int8"   ? "i32"
          : type == "bf16" ? "f32"
                           : type) {}
  std::string a, b, c;
};

}  // namespace

ProductData::ProductData(const Case& wanted)
    : type(wanted.word("type", "f32")),
      m(wanted.number("m")),
      n(wanted.number("n")),
      k(wanted.number("k")),
      count(wanted.number("count", 1)),
      ta(wanted.number("ta") == 1),
      tb(wanted.number("tb") == 1 || wanted.number("scores") == 1 || wanted.operation == "packed"),
      cold(wanted.number("cold") == 1),
      scores(wanted.number("scores") == 1) {
  Member next{m, n, 0, 0, 0};
  for (Index index = 0; index < count; ++index) {
    if (wanted.operation == "ragged") next.m = index * 77 % m + 1;
    if (scores) next.n = index * 53 % n + 1;
    members.push_back(next);
    a_rows.push_back(a_rows.back() + next.m);
    b_rows.push_back(b_rows.back() + next.n);
    next.a_offset += next.m * k;
    next.b_offset += next.n * k;
    next.c_offset += next.m * next.n;
  }
  const Types types(type);
  a_ = random_array(types.a, next.a_offset, 1);
  b_ = random_array(types.b, next.b_offset, 2);
  c_bytes_ = next.c_offset * bytes_of(types.c);
  c_ = allocate(c_bytes_);
}

double ProductData::error() const {
  const Types types(type);
  std::mt19937 random(3);
  double worst = 0;
  for (int sample = 0; sample < 64; ++sample) {
    const auto pick = [&](Index length) {
      return sample == 0 ? length - 1 : static_cast<Index>(random()) % length;
    };
    const Member& member = members[static_cast<std::size_t>(pick(count))];
    const Index row = pick(member.m);
    const Index column = pick(member.n);
    double sum = 0;
    double scale = 0;
    for (Index i = 0; i < k; ++i) {
      const double term =
          element(types.a, a_.get(), member.a_offset + (ta ? i * member.m + row : row * k + i)) *
          element(types.b, b_.get(), member.b_offset + (tb ? column * k + i : i * member.n + column));
      sum += term;
      scale += std::abs(term);
    }
    const double error =
        std::abs(element(types.c, c_.get(), member.c_offset + row * member.n + column) - sum) / scale;
    if (!(error <= worst)) worst = error;
  }
  std::memset(c_.get(), 0, static_cast<std::size_t>(c_bytes_));
  return worst;
}

}  // namespace bench
