#include "gemm/plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/cpu.hpp"

namespace oarlock {
namespace {

// Costs in cycles for each vector, on a core that starts two FMAs a cycle.
constexpr double fma_cost = 0.5;
constexpr double read_cost = 3;
constexpr double copy_cost = 4;
constexpr double transpose_cost = 7;
constexpr double staging_overhead = 150;

/// Only tiles have a bias and an activation.
bool is_layer(const Product& product) {
  return product.epilogue.bias != nullptr || product.epilogue.activation != Activation::none;
}

bool stages_nothing(const Plan& plan) { return !plan.stages_a && !plan.stages_b && !plan.stages_c; }

bool is_tiny(const Product& p, const kernels::ProductKernels& kernels) {
  return p.n <= kernels.lanes && p.k <= kernels.tiny_depth && p.a.column_stride == 1 && !is_layer(p);
}

/// Works out one way to multiply, and its cost.
class Planner {
 public:
  Planner(const Product& product, const ContextState& context)
      : product_(product),
        isa_(context.isa),
        sums_(product.sums()),
        kernels_(kernels::product_kernels(context.isa, sums_)),
        cache_(static_cast<double>(context.l2_cache_bytes)),
        m_(static_cast<double>(product.m)),
        n_(static_cast<double>(product.n)),
        k_(static_cast<double>(product.k)),
        element_(static_cast<double>(bytes_of(sums_))),
        per_lane_(1.0 / kernels_.lanes) {}

  Plan forward_on_panels() const {
    const Storage storage = product_.packed->layout.storage;
    Plan plan;
    plan.stages_a =
        !is_row_major(product_.a) || rows_of_a_collide() || product_.arithmetic == Arithmetic::bf16;
    // Widening in registers is repeated for each tile of rows.
    plan.stages_b = is_narrow(storage) && product_.m > (is_quantized(storage) ? 12 : 24);
    plan.stages_c = !is_row_major(product_.c);
    plan.cycles = tile_cycles();
    if (!is_narrow(storage) && is_one_block(plan)) plan.path = Path::direct;
    if (product_.arithmetic == Arithmetic::bf16 && has_bf16_dot_product(isa_)) {
      plan.path = Path::bf16_dots;
      plan.stages_b = false;
    }
    return plan;
  }

  Plan by_integers() const { return {.path = Path::integers, .cycles = tile_cycles() / 3}; }

  Plan backward_on_panels() const {
    Plan plan;
    plan.stages_a = !is_row_major(product_.a);
    plan.stages_c = !is_row_major(product_.c);
    plan.cycles = tile_cycles();
    // Each panel in a block is a stream. Few rows keep the transposed block in the L1 cache.
    plan.stages_b = product_.m > 12;
    if (!plan.stages_b) {
      plan.path = Path::dots;
      plan.depth_block = (product_.m == 1 ? 16 : 64) * product_.packed->width();
    } else if (product_.m <= 32) {
      plan.depth_block = shallow_depth_block;
    }
    return plan;
  }

  Plan by_tiles() const {
    const Product& p = product_;
    Plan plan;
    // The copy of a tall a would leave the cache, and cost more than the collisions.
    plan.stages_a = p.a.dtype != sums_ || (p.m < 512 && rows_of_a_collide()) ||
                    (p.a.column_stride != 1 && !stays_in_l1(p.a.column_bytes()));
    plan.stages_b = !is_row_major(p.b) || !reads_b_in_place();
    plan.stages_c = !is_row_major(p.c);
    // A large b that is read in place streams along its rows, and only so many streams can be prefetched.
    const bool streams_b = !plan.stages_b && b_bytes() > cache_ / 2 && p.n > kernels_.tile_columns;
    plan.depth_block = streams_b ? streams_at_once() : even_depth_block(512);

    plan.cycles = tile_cycles() + staging_cycles(plan);
    if (is_one_block(plan)) plan.path = is_tiny(p, kernels_) ? Path::tiny : Path::direct;
    if (p.m == 1 && stages_nothing(plan) && !is_layer(p) && p.n > kernels_.tile_columns &&
        b_bytes() > 64 * 1024)
      plan.path = Path::one_row;
    return plan;
  }

  Plan by_dots() const {
    const Product& p = product_;
    Plan plan{.path = Path::dots, .cycles = std::numeric_limits<double>::infinity()};
    if (p.b.dtype != sums_ || p.b.row_stride != 1 || p.m > 32) return plan;
    plan.stages_a = !is_row_major(p.a);
    plan.stages_c = !is_row_major(p.c);
    plan.depth_block = even_depth_block(4096);
    plan.cycles =
        n_ * (vectors(p.k) * std::max(m_ * fma_cost * 125 / 100, read_cost) + 3 * m_) + staging_cycles(plan);
    return plan;
  }

 private:
  bool is_row_major(const Matrix& matrix) const { return matrix.dtype == sums_ && matrix.column_stride == 1; }

  double b_bytes() const { return k_ * n_ * element_; }

  /// Whether copying a row-major b into panels would cost more than it saves.
  bool reads_b_in_place() const {
    const Product& p = product_;
    const Index tile = kernels_.tile_columns;
    if (p.m <= 24 || (p.n <= tile && std::abs(p.b.row_stride) <= 2 * tile)) return true;
    if (follows_long_strides()) return p.m <= 64 || b_bytes() <= (p.m <= 256 ? cache_ / 2 : 128 * 1024);
    const bool splits_lines = p.m >= 48 && p.b.row_bytes() % cache_line != 0;
    return b_bytes() <= (splits_lines ? 16 : 128) * 1024;
  }

  Index streams_at_once() const {
    if (follows_long_strides()) return even_depth_block(384);
    return product_.m <= 8 ? 8 : 32;
  }

  /// Whether a is worth copying just to spread its rows over the cache's sets.
  bool rows_of_a_collide() const {
    return product_.m >= 16 && product_.n >= 256 && !follows_long_strides() &&
           product_.a.row_bytes() % kernels::l1_period == 0;
  }

  /// Whether k lines at this stride fit the L1 cache, in which a power of two uses few sets.
  bool stays_in_l1(Index stride) const {
    const Index spacing = std::clamp<Index>(stride & -stride, cache_line, 4096);
    return k_ * static_cast<double>(spacing) <= 16 * 1024;
  }

  bool is_one_block(const Plan& plan) const {
    return stages_nothing(plan) && product_.k <= plan.depth_block &&
           std::max(m_, n_) * k_ * element_ <= cache_ / 4;
  }

  double vectors(Index length) const {
    return static_cast<double>((length + kernels_.lanes - 1) & -Index{kernels_.lanes}) * per_lane_;
  }

  /// Blocks of equal depth, in whole lines.
  Index even_depth_block(Index most) const {
    return product_.k <= most ? most : round_up(ceil_div(product_.k, ceil_div(product_.k, most)), 16);
  }

  double tile_cycles() const {
    // A tile one vector wide loads once for each FMA, and one with few sums waits for each in turn.
    const double columns = vectors(product_.n);
    const double step =
        std::max({m_ * columns * fma_cost * (columns < 2 ? 1.4 : 1), columns * read_cost, 4.0});
    return k_ * step + 2 * m_ * columns;
  }

  double staging_cycles(const Plan& plan) const {
    const auto cost = [&](bool is_staged, const Matrix& matrix, Index rows, Index columns) {
      if (!is_staged) return 0.0;
      if (matrix.column_stride == 1)
        return staging_overhead + static_cast<double>(rows) * vectors(columns) * copy_cost;
      if (matrix.row_stride == 1)
        return staging_overhead + vectors(rows) * vectors(columns) * kernels_.lanes * transpose_cost;
      return staging_overhead + 2 * static_cast<double>(rows) * static_cast<double>(columns);
    };
    const Product& p = product_;
    return cost(plan.stages_a, p.a, p.m, p.k) + cost(plan.stages_b, p.b, p.k, p.n) +
           cost(plan.stages_c, p.c, p.m, p.n) * (p.epilogue.beta == 0 ? 1 : 2);
  }

  const Product& product_;
  Isa isa_;
  DType sums_;
  const kernels::ProductKernels& kernels_;
  double cache_, m_, n_, k_, element_, per_lane_;
};

/// Whether a product is so small and so plain that weighing the ways to compute it would take longer than
/// any.
bool is_small_and_plain(const Product& p) {
  if (std::max({p.m, p.n, p.k}) > 128 || p.c.column_stride != 1) return false;
  if (p.packed != nullptr)
    return !p.backward && p.a.column_stride == 1 && !is_narrow(p.packed->layout.storage);
  const DType dtype = p.c.dtype;
  const bool suits_b = p.b.column_stride == 1 || (p.b.row_stride == 1 && std::min(p.m, p.n) >= 12);
  return suits_b && p.n > 1 && p.k > 1 && p.k * p.n <= 2048 && std::abs(p.a.column_stride) <= 64 &&
         is_f32_or_f64(dtype) && p.a.dtype == dtype && p.b.dtype == dtype;
}

Plan cheaper(const Plan& a, const Plan& b) { return b.cycles < a.cycles ? b : a; }

[[gnu::noinline]] Plan cheapest_plan(const Product& product, const ContextState& context) {
  const Planner planner(product, context);
  if (product.c.dtype == DType::i32 || product.arithmetic == Arithmetic::int8) return planner.by_integers();
  if (product.packed != nullptr)
    return product.backward ? planner.backward_on_panels() : planner.forward_on_panels();

  const Plan by_tiles = planner.by_tiles();
  if (is_layer(product) || (by_tiles.path != Path::blocked && product.n > 1 && product.k > 1))
    return by_tiles;

  const Product transposed = product.transposed();
  const Planner other_planner(transposed, context);
  Plan other = cheaper(other_planner.by_tiles(), other_planner.by_dots());
  other.transposes = true;
  return cheaper(cheaper(by_tiles, planner.by_dots()), other);
}

}  // namespace

Plan plan_product(const Product& p, const ContextState& context) {
  if (!is_small_and_plain(p)) return cheapest_plan(p, context);
  const bool stages_b = p.packed == nullptr && p.b.column_stride != 1;
  const bool fits_registers =
      p.packed == nullptr && !stages_b && is_tiny(p, kernels::product_kernels(context.isa, p.c.dtype));
  const Index lines = (p.n * bytes_of(p.c.dtype) + cache_line - 1) / cache_line;
  return {.path = fits_registers ? Path::tiny : Path::direct,
          .stages_b = stages_b,
          .cycles = static_cast<double>(std::max<Index>(p.m, 6) * lines * p.k) * fma_cost};
}

Grid::Grid(const Product& product, const Plan& plan, const ContextState& context, Index tasks)
    : rows_(plan.transposes ? product.n : product.m),
      columns_(plan.transposes ? product.m : product.n),
      column_unit_(std::max(kernels::product_kernels(context.isa, product.sums()).tile_columns, 16)) {
  // A part costs its multiplications, and reading its rows of a and columns of b as if each met this many
  // more.
  const double a_cost = plan.path == Path::integers ? 96 : plan.stages_a ? 32 : 8;
  const double b_cost = plan.stages_b ? 24 : 12;
  const Index units = ceil_div(columns_, column_unit_);
  for (Index column_parts = std::min(tasks, units); column_parts >= 1; --column_parts) {
    const Index row_parts = std::min(tasks / column_parts, rows_);
    const auto rows = static_cast<double>(ceil_div(rows_, row_parts));
    const auto columns =
        static_cast<double>(std::min(ceil_div(units, column_parts) * column_unit_, columns_));
    const double cost = rows * columns + a_cost * rows + b_cost * columns;
    if (cost < part_cost_) {
      part_cost_ = cost;
      row_parts_ = row_parts;
      column_parts_ = column_parts;
    }
  }
}

Part Grid::part(Index index) const {
  const Index row_part = index / column_parts_;
  const Index column_part = index % column_parts_;
  const Index units = ceil_div(columns_, column_unit_);
  const Index row = even_split(rows_, row_parts_, row_part);
  const Index column = even_split(units, column_parts_, column_part) * column_unit_;
  return {row, even_split(rows_, row_parts_, row_part + 1) - row, column,
          std::min(even_split(units, column_parts_, column_part + 1) * column_unit_, columns_) - column};
}

}  // namespace oarlock
