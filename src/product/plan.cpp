#include "product/plan.hpp"

#include "core/text.hpp"

namespace oarlock {
namespace {

Plan with_company(const Product& layer, const Method& method, Partition partition, const Machine& machine) {
  partition.has_company = true;
  partition.shares_a = method.stages_a;
  return {.method = method,
          .partition = partition,
          .blocks = method.in_place != nullptr ? Blocks{} : choose_blocks(layer, method, partition, machine)};
}

/// Small tiles prefetch nothing. They stay only where the usual ones would waste part of a vector.
Method for_distant_members(Method method, const Product& product, const Machine& machine) {
  const kernels::ProductKernels& kernels = kernels::product_kernels(machine.isa, product.sums());
  const Index columns = method.transposes ? product.m : product.n;
  method.streams_a = true;
  if (method.scheme == &kernels.small_tiles && columns * bytes_of(product.c.dtype) % cache_line == 0) {
    method.scheme = &kernels.tiles;
    method.in_place = kernels.tiles.repeat;
  }
  return method;
}

}  // namespace

Product computed_product(const Product& product, const Method& method, void* unpacked) {
  if (!method.unpacks_weight) return method.transposes ? product.transposed() : product;
  Product plain = product;
  plain.b = {.data = unpacked, .dtype = product.sums(), .row_stride = 1, .column_stride = product.k};
  plain.epilogue = {.alpha = product.epilogue.alpha, .beta = product.epilogue.beta};
  return plain.transposed();
}

Plan plan_product(const Product& product, Index members, const Machine& machine, int threads) {
  Plan plan{.method = choose_method(product, machine)};
  const bool is_shared = threads > 1 && plan.method.cycles * static_cast<double>(members) >=
                                            tuning::least_shared_cycles(machine);
  if (members > 1) {
    const auto m = static_cast<double>(product.m), n = static_cast<double>(product.n),
               k = static_cast<double>(product.k);
    const double bytes = static_cast<double>(members * bytes_of(product.c.dtype)) * ((m + n) * k + m * n);
    if (bytes > tuning::cached_batch_share * static_cast<double>(machine.l2_cache_bytes))
      plan.method = for_distant_members(plan.method, product, machine);
  }
  if (plan.method.in_place != nullptr && !is_shared) return plan;
  const Product computed = computed_product(product, plan.method);
  plan.partition = choose_partition(computed, members, plan.method, is_shared ? threads : 1);
  if (plan.method.in_place == nullptr)
    plan.blocks = choose_blocks(computed, plan.method, plan.partition, machine);
  return plan;
}

Plan plan_layer(const Product& layer, const Machine& machine, int threads) {
  const Method method = choose_method(layer, machine, /*is_alone=*/false);
  return with_company(layer, method, choose_partition(layer, 1, method, threads, /*is_alone=*/false),
                      machine);
}

std::pair<Plan, Plan> plan_gated(const Product& gate, const Product& factor, const Machine& machine,
                                 int threads) {
  using namespace tuning;
  Method method = choose_method(gate, machine, /*is_alone=*/false);
  method.cycles *= 2;
  Plan plan =
      with_company(gate, method, choose_partition(gate, 1, method, threads, /*is_alone=*/false), machine);
  const Part part = part_of(gate, method, plan.partition, 0);
  plan.blocks.output_rows = ceil_div(part.rows, ceil_div(part.rows, gated_piece_rows));
  plan.blocks.output_columns =
      std::min(part.columns, round_up(gated_piece_elements / plan.blocks.output_rows, one_row_columns));
  return {plan,
          with_company(factor, choose_method(factor, machine, /*is_alone=*/false), plan.partition, machine)};
}

std::string describe(const Plan& plan) {
  const Method& method = plan.method;
  const Partition& partition = plan.partition;
  std::string line = method.scheme->name;
  const auto add_if = [&](bool holds, std::string_view words) {
    if (holds) line += text(", {}", words);
  };
  add_if(method.unpacks_weight, "unpacks the weight");
  add_if(method.transposes, "transposed");
  add_if(partition.is_triangle, "one triangle");
  add_if(method.stages_a, partition.shares_a ? "stages a once" : "stages a");
  add_if(method.stages_b(), "stages b");
  add_if(method.stages_c, "stages c");
  line += method.in_place != nullptr
              ? ", in place"
              : text(", blocks {}x{}x{}", plan.blocks.rows, plan.blocks.column_block, method.depth_block);
  add_if(partition.threads > 1,
         text("{} threads, parts {}x{}x{}x{}", partition.threads, partition.member_parts, partition.row_parts,
              partition.column_parts, partition.depth_parts));
  return line;
}

}  // namespace oarlock
