#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "worker.hpp"

namespace bench {

/// The f32 gradient of `merge` or `scatter`, with `count`, `width` and `height`: the same for every
/// contender.
struct SparseData {
  static constexpr float alpha = -0.5F;

  explicit SparseData(const Case& wanted)
      : count(wanted.number("count")),
        width(wanted.number("width")),
        height(wanted.number("height")),
        ids(count),
        value_memory(allocate(count * width * 4)),
        table_memory(allocate(wanted.operation == "scatter" ? height * width * 4 : 0)) {
    // Zipf's law with exponent 1, the frequent ids spread over the table.
    std::mt19937_64 random(1);
    std::uniform_real_distribution<double> uniform(0, std::log(static_cast<double>(height)));
    for (Index& id : ids) id = static_cast<Index>(std::exp(uniform(random))) * 2654435761 % height;
    // Small whole numbers, whose sums are exact.
    std::minstd_rand digits(2);
    std::generate_n(values(), count * width, [&] { return static_cast<float>(digits() % 9) - 4; });
    for (Index i = 0; i < count; ++i) last_sums[ids[i]] += values()[i * width + width - 1];
  }

  float* values() const { return static_cast<float*>(value_memory.get()); }
  float* table() const { return static_cast<float*>(table_memory.get()); }

  double merge_error(const Index* rows, const float* sums, Index distinct) const {
    if (distinct != std::ssize(last_sums)) return 1;
    for (const auto& [id, sum] : last_sums) {
      sums += width;
      if (*rows++ != id || sums[-1] != sum) return 1;
    }
    return 0;
  }

  double scatter_error() const {
    for (const auto& [id, sum] : last_sums) {
      if (table()[id * width + width - 1] != static_cast<float>(scatters) * alpha * sum) return 1;
    }
    return 0;
  }

  Index scatters = 0;  // Contenders count their runs here.
  Index count, width, height;
  std::vector<Index> ids;
  std::shared_ptr<void> value_memory, table_memory;
  std::map<Index, float> last_sums;  // Of each id's last column.
};

}  // namespace bench
