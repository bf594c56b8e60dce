#include "product/plan.hpp"

#include <array>

#include "core/text.hpp"

namespace oarlock {

Product computed_product(const Product& product, const Method& method, void* unpacked) {
  if (!method.unpacks_weight) return method.transposes ? product.transposed() : product;
  // The bias now runs down the rows, so it and the activation come in a pass of their own.
  return Product{product.m,
                 product.n,
                 product.k,
                 product.a,
                 {unpacked, product.sums(), 1, product.k},
                 product.c,
                 {product.epilogue.alpha, product.epilogue.beta}}
      .transposed();
}

Plan plan_product(const Product& product, Index members, const Machine& machine, int threads) {
  Plan plan;
  plan.method = choose_method(product, machine);
  const bool is_shared =
      threads > 1 && plan.method.cycles * static_cast<double>(members) >= 2 * tuning::cycles_per_thread;
  if (plan.method.in_place && !is_shared) return plan;
  const Product computed = computed_product(product, plan.method);
  plan.partition = choose_partition(computed, members, plan.method, machine, threads);
  if (!plan.method.in_place) plan.blocks = choose_blocks(computed, plan.method, plan.partition, machine);
  return plan;
}

Plan plan_layer(const Product& layer, bool is_gated, const Plan* first, const Machine& machine, int threads) {
  Plan plan;
  plan.method = choose_method(layer, machine, false);
  if (is_gated) plan.method.cycles *= 2;
  plan.partition =
      first != nullptr ? first->partition : choose_partition(layer, 1, plan.method, machine, threads, false);
  plan.partition.shares_a = plan.method.stages_a;
  if (!plan.method.in_place) plan.blocks = choose_blocks(layer, plan.method, plan.partition, machine);
  return plan;
}

std::pair<Index, Index> gated_piece(const Part& part) {
  const Index rows = ceil_div(part.rows, ceil_div(part.rows, tuning::gated_piece_rows));
  return {rows,
          std::min(part.columns, round_up(tuning::gated_piece_elements / rows, tuning::one_row_columns))};
}

std::string describe(const Plan& plan) {
  constexpr std::array paths{"tiles",     "tiny",     "one_row",   "thin_row",  "transposed_row", "dots",
                             "bf16_dots", "integers", "by_column", "quantized", "complex"};
  const Method& method = plan.method;
  const Partition& partition = plan.partition;
  std::string line = paths.at(static_cast<std::size_t>(method.path));
  const auto add_if = [&](bool holds, std::string_view words) {
    if (holds) line += text(", {}", words);
  };
  add_if(method.unpacks_weight, "unpacks the weight");
  add_if(method.transposes, "transposed");
  add_if(partition.is_triangle, "one triangle");
  add_if(method.stages_a, partition.shares_a ? "stages a once" : "stages a");
  add_if(method.stages_b, "stages b");
  add_if(method.stages_c, "stages c");
  line += method.in_place
              ? ", in place"
              : text(", blocks {}x{}x{}", plan.blocks.rows, plan.blocks.column_block, method.depth_block);
  add_if(partition.threads > 1,
         text("{} threads, parts {}x{}x{}x{}", partition.threads, partition.member_parts, partition.row_parts,
              partition.column_parts, partition.depth_parts));
  return line;
}

}  // namespace oarlock
