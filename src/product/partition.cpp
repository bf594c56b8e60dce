// Cuts a product, or a batch of them, into parts for the threads.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "product/rows.hpp"

namespace oarlock {
namespace {

using namespace tuning;

Index parts_for_each(double cycles) {
  return static_cast<Index>(std::clamp<double>(cycles / cycles_per_part, 1, most_parts_each));
}

/// One way to cut a product.
struct Grid {
  Index rows = 1;
  Index columns = 1;
  Index depths = 1;
  Index column_unit = panel_width;
  /// Of the busiest thread: its multiplications, and its time with what it reads.
  double work = 0;
  double time = std::numeric_limits<double>::infinity();

  Index parts() const { return rows * columns * depths; }
};

class GridSearch {
 public:
  GridSearch(const Product& product, const Method& method, Index threads, bool shares_a)
      : product_(product),
        method_(method),
        threads_(threads),
        tile_(std::max<Index>(method.scheme->tile_columns, product.column_unit())),
        a_cost_(method.stages_a && !shares_a ? staging_a : reading_a),
        b_cost_(method.stages_b() ? staging_b : reading_b) {}

  /// Tries ever finer cuts until the threads have about equal work: whole tiles, then panels, then depth
  /// blocks, and then several parts for each.
  Grid balanced(bool may_split_depth) const {
    const Index blocks = may_split_depth && can_split_depth() ? ceil_div(product_.k, method_.depth_block) : 1;
    const Index panel = product_.column_unit();
    Grid best;
    for (Index turns = 1; turns <= most_parts_each; ++turns) {
      for (const auto& [unit, depths] : {std::pair{tile_, Index{1}}, {panel, 1}, {panel, blocks}}) {
        const Grid grid = quickest(turns, unit, depths);
        if (grid.time < best.time) best = grid;
        if (is_balanced(best)) return best;
      }
    }
    return best;
  }

  /// The most parts for each thread that add little to the time.
  Grid refined(const Grid& grid, double cycles) const {
    const Index most = product_.packed != nullptr                   ? most_parts_each
                       : method_.depth_block <= shallow_depth_block ? 1
                                                                    : most_plain_parts_each;
    for (Index turns = std::min(parts_for_each(cycles), most); turns * threads_ > grid.parts() && turns > 1;
         --turns) {
      const Grid finer = quickest(turns, grid.column_unit, grid.depths);
      if (finer.parts() == turns * threads_ && finer.time <= finer_parts_slowdown * grid.time &&
          finer.work <= std::max(grid.work, good_balance * mean_work()))
        return finer;
    }
    return grid;
  }

 private:
  bool can_split_depth() const {
    return method_.in_place == nullptr && !method_.stages_c && product_.c.dtype != DType::i32 &&
           method_.depth_block > shallow_depth_block &&
           product_.m * product_.n <= most_partial_sums / ceil_div(product_.k, method_.depth_block);
  }

  double mean_work() const {
    return static_cast<double>(product_.m) * static_cast<double>(product_.n) / static_cast<double>(threads_);
  }
  bool is_balanced(const Grid& grid) const {
    return grid.parts() >= threads_ && grid.work <= good_balance * mean_work();
  }

  /// With at most `turns` parts for each thread. One of the two counts is at most the root of their product.
  Grid quickest(Index turns, Index unit, Index depths) const {
    const Index tasks = turns * threads_ / depths;
    const Index units = ceil_div(product_.n, unit);
    Grid best;
    for (Index few = 1; few * few <= tasks && few <= std::min(product_.m, units); ++few) {
      for (const auto& [rows, columns] : {std::pair{few, tasks / few}, {tasks / few, few}}) {
        const Grid grid = timed({.rows = std::min(rows, product_.m),
                                 .columns = std::min(columns, units),
                                 .depths = depths,
                                 .column_unit = unit},
                                units);
        if (grid.time < best.time) best = grid;
      }
    }
    return best;
  }

  Grid timed(Grid grid, Index units) const {
    const auto rows = static_cast<double>(ceil_div(product_.m, grid.rows));
    const auto columns =
        static_cast<double>(std::min(ceil_div(units, grid.columns) * grid.column_unit, product_.n));
    auto turns = static_cast<double>(ceil_div(grid.parts(), threads_));
    if (grid.depths > 1) turns *= static_cast<double>(method_.depth_block) / static_cast<double>(product_.k);
    grid.work = turns * rows * columns;
    grid.time = (grid.work + turns * (a_cost_ * rows + b_cost_ * columns)) *
                (grid.column_unit < tile_ ? partial_tile_slowdown : 1) *
                (grid.depths > 1 ? depth_split_slowdown : 1) *
                (grid.parts() < threads_ || grid.work > worst_balance * mean_work() ? imbalance_slowdown : 1);
    return grid;
  }

  const Product& product_;
  const Method& method_;
  Index threads_;
  Index tile_;
  double a_cost_;
  double b_cost_;
};

bool suits_triangle(const Product& product, const Method& method, int threads) {
  return product.is_symmetric && is_f32_or_f64(product.sums()) && !method.scheme->is_dots &&
         method.in_place == nullptr && !method.stages_c &&
         product.n >= (threads + 1) * triangle_tiles_for_each_thread * panel_width;
}

}  // namespace

Partition choose_partition(const Product& computed, Index members, const Method& method, int threads,
                           bool is_alone) {
  const double cycles = method.cycles * static_cast<double>(members);
  Partition partition{.threads =
                          static_cast<int>(std::clamp<double>(cycles / cycles_per_thread, 1, threads))};
  threads = partition.threads;
  partition.is_triangle = suits_triangle(computed, method, members == 1 ? threads : 1);
  if (threads == 1) return partition;
  if (members > 1 && (members % threads == 0 || members >= members_for_each_thread * threads ||
                      method.cycles < 2 * cycles_per_thread || partition.is_triangle)) {
    partition.member_parts = std::min(members, threads * parts_for_each(cycles / threads));
  } else {
    const bool may_share_a =
        members == 1 && method.stages_a &&
        computed.m <= most_shared_a_bytes / staged_row_bytes(computed, method, computed.k);
    // Too few products to deal out evenly are each split.
    const GridSearch search(computed, method, threads / std::gcd<Index>(threads, members), may_share_a);
    Grid grid{.columns = threads};
    if (!partition.is_triangle) grid = search.balanced(members == 1 && is_alone);
    if (!partition.is_triangle && members == 1) grid = search.refined(grid, cycles / threads);
    partition.shares_a = may_share_a && grid.columns > 1;
    partition.member_parts = members;
    partition.row_parts = grid.rows;
    partition.column_parts = grid.columns;
    partition.depth_parts = grid.depths;
    partition.column_unit = grid.column_unit;
  }
  partition.threads = static_cast<int>(std::min<Index>(threads, partition.parts()));
  return partition;
}

Part part_of(const Product& computed, const Method& method, const Partition& partition, Index index) {
  Part part = computed.whole();
  if (partition.depth_parts > 1) {
    part.step = index % partition.depth_parts * method.depth_block;
    part.depth = std::min(method.depth_block, computed.k - part.step);
    index /= partition.depth_parts;
  }
  if (partition.column_parts > 1) {
    const Index units = ceil_div(computed.n, partition.column_unit);
    const auto start_of = [&](Index strip) {
      const double area = static_cast<double>(strip) / static_cast<double>(partition.column_parts);
      const Index unit = partition.is_triangle ? std::lround(std::sqrt(area) * static_cast<double>(units))
                                               : even_split(units, partition.column_parts, strip);
      return std::min(unit * partition.column_unit, computed.n);
    };
    part.column = start_of(index % partition.column_parts);
    part.columns = start_of(index % partition.column_parts + 1) - part.column;
    index /= partition.column_parts;
  }
  if (partition.row_parts > 1) {
    part.row = even_split(computed.m, partition.row_parts, index);
    part.rows = even_split(computed.m, partition.row_parts, index + 1) - part.row;
  }
  if (partition.is_triangle) part.rows = part.column + part.columns;
  return part;
}

}  // namespace oarlock
