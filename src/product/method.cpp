// Chooses a product's scheme, and what is staged for it.

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>

#include "kernels/quantized/quantized.hpp"
#include "product/operands.hpp"
#include "product/plan.hpp"

namespace oarlock {
namespace {

using namespace tuning;
using kernels::Geometry;

/// A method whose scheme takes all of a part at once.
Method in_place(const kernels::Scheme& scheme, double cycles) {
  return {.scheme = &scheme, .in_place = scheme.repeat, .cycles = cycles};
}

Method in_registers(const Product& p, const Machine& machine, double cycles) {
  const kernels::ProductKernels& kernels = kernels::product_kernels(machine.isa, p.c.dtype);
  return {.scheme = &kernels.tiny,
          .in_place = kernels.tiny_kernel(p.n, p.k, p.b.column_stride != 1),
          .cycles = cycles};
}

bool has_one_real_type(const Product& p) {
  return is_f32_or_f64(p.c.dtype) && p.a.dtype == p.c.dtype && p.b.dtype == p.c.dtype;
}

/// Whether b fits in registers, as it lies or transposed. The types are alike.
bool is_tiny(const Product& p, const Geometry& geometry) {
  return p.n <= geometry.lanes && p.k <= geometry.tiny_depth && p.a.column_stride == 1 &&
         p.c.column_stride == 1 &&
         (p.b.column_stride == 1 || (p.b.row_stride == 1 && p.k <= geometry.lanes)) && !p.is_layer();
}

/// Works out each way to multiply one product, and its cost.
class Methods {
 public:
  Methods(const Product& product, const Machine& machine)
      : product_(product),
        machine_(machine),
        sums_(product.sums()),
        geometry_(machine.isa, sums_),
        kernels_(kernels::product_kernels(machine.isa, sums_)),
        cache_(static_cast<double>(machine.l2_cache_bytes)),
        m_(static_cast<double>(product.m)),
        n_(static_cast<double>(product.n)),
        k_(static_cast<double>(product.k)),
        element_(static_cast<double>(bytes_of(sums_))),
        per_lane_(1.0 / geometry_.lanes) {}

  Method forward_on_panels() const {
    const Panels& weight = *product_.packed;
    const bool rounds = product_.arithmetic == Arithmetic::bf16;
    Method method{.scheme = &kernels_.tiles,
                  .stages_a = !reads_a_in_place() || rows_of_a_collide() || rounds,
                  .stages_c = !writes_c_in_place(),
                  .cycles = tile_cycles()};
    if (!weight.format().is_narrow()) return in_place_if_one_block(method);
    const kernels::NarrowKernels& narrow = kernels::narrow_kernels(machine_.isa);
    const kernels::NarrowSchemes& schemes =
        rounds ? narrow.rounding_to_bf16 : kernels::narrow_schemes(machine_.isa, weight.layout);
    method.scheme = &schemes.for_rows(product_.m, weight.format());
    method.last_scheme =
        (product_.k & (weight.steps_per_line() - 1)) == 0 ? method.scheme : &schemes.decoded_once;
    if (rounds && machine_.has_bf16_dot_product) method.scheme = method.last_scheme = &narrow.fused_bf16;
    return method;
  }

  Method backward_on_panels() const {
    const Panels& weight = *product_.packed;
    const bool takes_dots = product_.m <= most_rows_for_backward_dots;
    const bool is_shallow = product_.m <= most_rows_for_shallow_backward;
    const kernels::NarrowSchemes& narrow = kernels::narrow_schemes(machine_.isa, weight.layout);
    const Index panels = product_.m == 1 ? backward_panels_for_one_row : backward_panels;
    return {.scheme = weight.format().is_narrow()
                          ? (takes_dots ? &narrow.backward_dots : &narrow.backward_tiles)
                          : (takes_dots ? &kernels_.dots : &kernels_.backward_tiles),
            .stages_a = !is_row_major(product_.a),
            .stages_c = !is_row_major(product_.c),
            .walks_rows_of_b = is_shallow,
            .depth_block = takes_dots   ? panels * weight.width()
                           : is_shallow ? shallow_depth_block
                                        : depth_block,
            .cycles = tile_cycles()};
  }

  bool has_thin_weight() const {
    return product_.n * thin_weight_fraction <= geometry_.lanes && product_.m >= least_rows_for_thin_weight &&
           product_.arithmetic == Arithmetic::full && is_row_major(product_.c) &&
           !product_.has_indexed_rows();
  }

  /// The rows of x take the lanes. The sums keep their order.
  Method on_thin_weight() const {
    const Product& p = product_;
    const bool is_dot = p.n == 1 && p.k > 1 && is_row_major(p.a) && p.c.row_stride == 1;
    const kernels::Scheme& scheme = is_dot                  ? kernels_.transposed_row
                                    : is_row_major(p.a.t()) ? kernels_.tiles
                                                            : kernels_.tiles_on_copy;
    return {.scheme = &scheme,
            .in_place = is_dot ? scheme.repeat : nullptr,
            .unpacks_weight = true,
            .transposes = true,
            .stages_c = p.c.row_stride != 1,
            .cycles = vectors(p.m) * k_ * transpose_cycles};
  }

  Method by_integers() const {
    const Product& p = product_;
    const kernels::IntegerSchemes& schemes =
        kernels::integer_schemes(machine_.isa, machine_.has_byte_dot_product);
    Method method{.scheme = &schemes.one_scale,
                  .stages_a = true,
                  .stages_c = !writes_c_in_place(),
                  .depth_block = p.k,
                  .cycles = tile_cycles() / byte_speedup};
    if (sums_ == DType::i32) {
      const auto& on_bytes = p.a.dtype == DType::u8 ? schemes.unsigned_rows : schemes.signed_rows;
      method.scheme = p.packed != nullptr ? &on_bytes.on_weight : &on_bytes.on_matrix;
      method.stages_a =
          !method.scheme->stager.only_pads || p.a.column_stride != 1 || p.k % 4 != 0 || rows_of_a_collide();
      method.depth_block = byte_depth_block;
    } else if (p.arithmetic == Arithmetic::int16) {
      method.scheme = &schemes.int16;
      method.depth_block = p.packed->run();
      method.cycles = tile_cycles() / quantized_speedup;
    } else if (!has_one_plain_scale(p.packed->layout)) {
      method.scheme = &schemes.for_groups(*p.packed, p.m);
      method.reads_one_stream = machine_.prefers_one_stream;
      method.cycles = tile_cycles() / quantized_speedup;
    }
    method.last_scheme = method.scheme;
    const bool needs_blocks =
        p.k > method.depth_block || (p.m > most_rows_without_prefetch && k_ * n_ > a_bytes_in_l1);
    if (!method.stages_a && !method.stages_b() && !method.stages_c && !needs_blocks)
      method.in_place = method.scheme->repeat;
    return method;
  }

  Method by_tiles() const {
    const Product& p = product_;
    const bool copies_b = !is_row_major(p.b) || !reads_b_in_place();
    const bool streams_b = !copies_b && b_bytes() > cache_ * cached_b_share && p.n > geometry_.tile_columns;
    Method method{.scheme = copies_b ? &kernels_.tiles_on_copy : &kernels_.tiles,
                  .stages_c = !is_row_major(p.c),
                  .depth_block = streams_b ? streams_at_once() : even_depth_block(depth_block)};
    // The copy of a tall a would leave the cache, and cost more than the collisions.
    method.stages_a = p.a.dtype != sums_ || (p.m < streaming_rows && rows_of_a_collide()) ||
                      (p.a.column_stride != 1 && !stays_in_l1(p.a.column_bytes()));
    method.walks_rows_of_b = method.depth_block <= shallow_depth_block;
    method.cycles = tile_cycles() + cycles_of_staging(method);
    if (p.m != 1 || p.is_layer() || copies_b || method.stages_c || p.a.dtype != sums_)
      return in_place_if_one_block(method);

    const bool is_wide = p.n > geometry_.tile_columns && b_bytes() > one_row_b_bytes;
    const bool is_thin = p.n <= geometry_.lanes && p.k > method.depth_block && !method.stages_a;
    if (!is_wide && !is_thin) return in_place_if_one_block(method);
    Method one_row = in_place(is_wide ? kernels_.one_row : kernels_.thin_row, method.cycles);
    one_row.depth_block = is_wide ? kernels::one_row_depth : method.depth_block;
    return one_row;
  }

  Method by_dots() const {
    const Product& p = product_;
    Method method{.scheme = p.b.dtype == DType::bf16  ? &kernels_.dots_on_bf16
                            : p.b.dtype == DType::f16 ? &kernels_.dots_on_f16
                                                      : &kernels_.dots,
                  .cycles = std::numeric_limits<double>::infinity()};
    if (p.b.row_stride != 1 || p.m > (p.b.dtype == sums_ ? most_rows_for_dots : most_rows_for_dots_on_halves))
      return method;
    if (p.b.dtype != sums_ && b_bytes() <= one_row_b_bytes) return method;
    method.stages_a = !is_row_major(p.a);
    method.stages_c = !is_row_major(p.c);
    method.depth_block = even_depth_block(dots_depth_block);
    method.cycles = n_ * (vectors(p.k) * std::max(m_ * fma_cycles * dots_slowdown, read_cycles) +
                          sum_across_lanes_cycles * m_) +
                    cycles_of_staging(method);
    return b_bytes() <= a_bytes_in_l1 ? in_place_if_one_block(method) : method;
  }

 private:
  bool is_row_major(const Matrix& matrix) const { return matrix.dtype == sums_ && matrix.column_stride == 1; }

  bool reads_a_in_place() const { return is_row_major(product_.a) && product_.a_rows == nullptr; }
  bool writes_c_in_place() const { return is_row_major(product_.c) && product_.c_rows == nullptr; }

  double b_bytes() const { return k_ * n_ * element_; }

  /// Whether copying a row-major b into panels would cost more than it saves.
  bool reads_b_in_place() const {
    const Product& p = product_;
    const Index tile = geometry_.tile_columns;
    if (p.m <= most_rows_on_b_in_place || (p.n <= tile && std::abs(p.b.row_stride) <= 2 * tile)) return true;
    if (machine_.follows_long_strides) {
      return p.m <= most_rows_on_long_strides ||
             b_bytes() <= (p.m <= most_rows_on_cached_strides ? cache_ * cached_b_share : b_bytes_in_place);
    }
    const bool splits_lines = p.m >= least_rows_to_align_b && p.b.row_bytes() % cache_line != 0;
    return b_bytes() <= (splits_lines ? split_b_bytes_in_place : b_bytes_in_place);
  }

  Index streams_at_once() const {
    if (machine_.follows_long_strides) return even_depth_block(long_stride_streams);
    return product_.m <= most_rows_for_few_streams ? few_streams : more_streams;
  }

  /// Whether a is worth copying just to spread its rows over the cache's sets.
  bool rows_of_a_collide() const {
    return product_.m >= least_colliding_rows && product_.n >= least_columns_for_collisions &&
           !machine_.follows_long_strides && product_.a.row_bytes() % kernels::l1_period == 0;
  }

  /// Whether k lines at this stride fit the L1 cache, in which a power of two uses few sets.
  bool stays_in_l1(Index stride) const {
    const Index spacing = std::clamp<Index>(stride & -stride, cache_line, kernels::l1_period);
    return k_ * static_cast<double>(spacing) <= a_bytes_in_l1;
  }

  Method in_place_if_one_block(Method method) const {
    const double room = cache_ * one_block_share;
    const bool is_small = m_ * n_ * element_ <= room || product_.n <= geometry_.tile_columns;
    // A large b from beyond the cache is better copied a block at a time, while the next is prefetched.
    const bool copies_whole =
        is_small && !product_.is_symmetric && (!product_.is_listed || b_bytes() <= b_bytes_in_place);
    if (method.stages_a || method.stages_c || product_.k > method.depth_block ||
        std::max(m_, n_) * k_ * element_ > room || (method.stages_b() && !copies_whole))
      return method;
    method.streams_a = product_.is_listed && !method.stages_b();
    if (method.scheme == &kernels_.tiles && is_small && !method.streams_a)
      method.scheme = &kernels_.small_tiles;
    method.in_place = method.scheme->repeat;
    return method;
  }

  double vectors(Index length) const {
    return static_cast<double>((length + geometry_.lanes - 1) & -Index{geometry_.lanes}) * per_lane_;
  }

  /// Blocks of equal depth, in whole lines.
  Index even_depth_block(Index most) const {
    if (product_.k <= most) return most;
    return round_up(ceil_div(product_.k, ceil_div(product_.k, most)), panel_width);
  }

  double tile_cycles() const {
    const double columns = vectors(product_.n);
    const double step = std::max({m_ * columns * fma_cycles * (columns < 2 ? thin_tile_slowdown : 1),
                                  columns * read_cycles, fma_latency});
    return k_ * step + store_cycles * m_ * columns;
  }

  double cycles_of_staging(const Method& method) const {
    const auto cost = [&](bool is_staged, const Matrix& matrix, Index rows, Index columns) {
      if (!is_staged) return 0.0;
      if (matrix.column_stride == 1)
        return staging_cycles + static_cast<double>(rows) * vectors(columns) * copy_cycles;
      if (matrix.row_stride == 1)
        return staging_cycles + vectors(rows) * vectors(columns) * geometry_.lanes * transpose_cycles;
      return staging_cycles + gather_cycles * static_cast<double>(rows) * static_cast<double>(columns);
    };
    const Product& p = product_;
    return cost(method.stages_a, p.a, p.m, p.k) + cost(method.stages_b(), p.b, p.k, p.n) +
           cost(method.stages_c, p.c, p.m, p.n) * (p.epilogue.beta == 0 ? 1 : 2);
  }

  const Product& product_;
  const Machine& machine_;
  DType sums_;
  Geometry geometry_;
  const kernels::ProductKernels& kernels_;
  double cache_, m_, n_, k_, element_, per_lane_;
};

bool is_small_and_plain(const Product& p) {
  if (std::max({p.m, p.n, p.k}) > small_side || p.c.column_stride != 1 || p.has_indexed_rows()) return false;
  if (p.packed != nullptr) {
    return !p.backward && p.a.column_stride == 1 && !p.packed->format().is_narrow() &&
           p.a.dtype == p.packed->dtype && p.c.dtype == p.packed->dtype;
  }
  const bool suits_b =
      p.b.column_stride == 1 || (p.b.row_stride == 1 && std::min(p.m, p.n) >= least_side_to_transpose);
  return suits_b && p.n > 1 && p.k > 1 && p.k * p.n <= small_b_elements &&
         std::abs(p.a.column_stride) <= small_a_step && has_one_real_type(p);
}

Index lines_in_a_row(const Product& p) { return ceil_div(p.n * bytes_of(p.c.dtype), cache_line); }

bool is_too_small_to_stage(const Product& p) {
  return std::max({p.m, p.n, p.k}) <= small_side && p.c.column_stride == 1 && has_one_real_type(p) &&
         p.m * p.k * lines_in_a_row(p) <= most_fmas_without_staging;
}

Method small_method(const Product& p, const Machine& machine) {
  const auto rows = std::max<Index>(p.m, kernels::usual_tile_rows(machine.isa));
  const double cycles = static_cast<double>(rows * lines_in_a_row(p) * p.k) * fma_cycles;
  if (p.packed == nullptr && is_tiny(p, Geometry(machine.isa, p.c.dtype)))
    return in_registers(p, machine, cycles);
  const kernels::ProductKernels& kernels = kernels::product_kernels(machine.isa, p.c.dtype);
  return in_place(p.packed == nullptr && p.b.column_stride != 1 ? kernels.tiles_on_copy : kernels.small_tiles,
                  cycles);
}

Method cheaper(const Method& a, const Method& b) { return b.cycles < a.cycles ? b : a; }

Method on_bytes(const Product& p, const Machine& machine) {
  if (p.packed != nullptr || std::min(p.m, p.n) > 1 || p.a.column_stride != 1 || p.b.row_stride != 1)
    return Methods(p, machine).by_integers();
  const double lines =
      static_cast<double>(std::max(p.m, p.n)) * static_cast<double>(ceil_div(p.k, cache_line));
  const kernels::ByteDots& dots = kernels::byte_dots(machine.isa);
  const kernels::Scheme& for_unsigned = p.n > 1 ? dots.unsigned_column : dots.unsigned_rows;
  Method method = in_place(p.a.dtype == DType::u8 ? for_unsigned : dots.both_signed, lines * read_cycles);
  method.transposes = p.n > 1;
  return method;
}

Method on_weight(const Product& product, const Machine& machine, bool is_alone) {
  const Methods methods(product, machine);
  if (product.arithmetic == Arithmetic::int8 || product.arithmetic == Arithmetic::int16)
    return methods.by_integers();
  if (is_alone && methods.has_thin_weight()) return methods.on_thin_weight();
  return product.backward ? methods.backward_on_panels() : methods.forward_on_panels();
}

Method on_matrices(const Product& product, const Machine& machine) {
  const Methods methods(product, machine);
  const Method by_tiles = methods.by_tiles();
  const bool is_plain = by_tiles.in_place != nullptr && !by_tiles.stages_b() &&
                        by_tiles.scheme != &kernels::product_kernels(machine.isa, product.sums()).thin_row &&
                        product.n > 1 && product.k > 1;
  if (product.is_layer() || is_plain) return by_tiles;

  const Product transposed = product.transposed();
  const Methods others(transposed, machine);
  Method other = cheaper(others.by_tiles(), others.by_dots());
  other.transposes = true;
  return cheaper(cheaper(by_tiles, methods.by_dots()), other);
}

/// Keeps b in registers if it fits either way round.
Method in_registers_if_tiny(const Product& product, const Method& method, const Machine& machine,
                            const Geometry& geometry) {
  if (product.k > std::min<Index>(geometry.tiny_depth, method.depth_block) || !has_one_real_type(product))
    return method;
  const bool fits = is_tiny(product, geometry);
  const bool transposes = (!fits || product.n < product.m) && is_tiny(product.transposed(), geometry);
  if (!fits && !transposes) return method;
  const double cycles =
      static_cast<double>(((transposes ? product.n : product.m) + 1) * (product.k + 2)) * fma_cycles;
  if (cycles > tiny_advantage * method.cycles + staging_cycles) return method;
  Method tiny = in_registers(transposes ? product.transposed() : product, machine, cycles);
  tiny.transposes = transposes;
  return tiny;
}

/// For few rows and a wide b that is contiguous along k. A shallow one is transposed in registers, a strip at
/// a time, and one row takes dot products with a deeper one.
std::optional<Method> along_columns(const Product& p, const Machine& machine, const Geometry& geometry) {
  if (p.m > kernels::most_rows_for_many_strips || p.n < least_strips * geometry.lanes ||
      p.b.row_stride != 1 || p.a.column_stride != 1 || p.c.column_stride != 1 || !has_one_real_type(p) ||
      p.is_layer())
    return {};
  if (p.k > geometry.lanes) return p.m == 1 ? std::optional(Methods(p, machine).by_dots()) : std::nullopt;
  const auto squares = static_cast<double>(ceil_div(p.n, geometry.lanes) * p.k);
  return in_registers(p, machine, squares * (read_cycles + static_cast<double>(p.m) * fma_cycles));
}

[[gnu::noinline]] Method cheapest_method(const Product& product, const Machine& machine, bool is_alone) {
  if (is_complex(product.c.dtype)) {
    const auto multiplications = static_cast<double>(product.m * product.n * product.k);
    return in_place(kernels::product_kernels(machine.isa, product.c.dtype).complex,
                    multiplications * complex_multiplication_cycles);
  }
  if (product.c.dtype == DType::i32) return on_bytes(product, machine);
  if (product.packed != nullptr) return on_weight(product, machine, is_alone);
  if (!is_alone) return Methods(product, machine).by_tiles();
  const Geometry geometry(machine.isa, product.sums());
  for (const bool transposes : {false, true}) {
    if (auto method = along_columns(transposes ? product.transposed() : product, machine, geometry)) {
      method->transposes = transposes;
      return *method;
    }
  }
  return in_registers_if_tiny(product, on_matrices(product, machine), machine, geometry);
}

}  // namespace

Index members_to_join(const Product& p, Index members) {
  if (p.packed != nullptr || !is_f32_or_f64(p.sums()) || p.n * bytes_of(p.sums()) > most_bytes_to_join ||
      std::min(p.m, p.k) < least_side_to_join || p.n * members * bytes_of(p.sums()) < 2 * cache_line)
    return 1;
  const Index most = std::max(joined_elements / std::max(p.m, p.k), least_joined_columns) / p.n;
  return ceil_div(members, ceil_div(members, most));
}

bool suits_complex_loops(const Product& p) {
  return std::max({p.m, p.n, p.k}) <= most_complex_multiplications &&
         p.m * p.n * p.k <= most_complex_multiplications && p.k > 0 &&
         (p.epilogue.alpha != 0 || p.epilogue.alpha_imag != 0);
}

Method choose_method(const Product& p, const Machine& machine, bool is_alone) {
  if (is_small_and_plain(p)) return small_method(p, machine);
  Method cheapest = cheapest_method(p, machine, is_alone);
  cheapest.prefetches_near = machine.prefers_near_prefetch;
  // Tiles sum in one order, whichever way round they go.
  const bool may_skip_staging = (cheapest.in_place == nullptr || cheapest.stages_b()) &&
                                !cheapest.scheme->is_dots && p.packed == nullptr;
  return may_skip_staging && is_too_small_to_stage(p) ? small_method(p, machine) : cheapest;
}

}  // namespace oarlock
