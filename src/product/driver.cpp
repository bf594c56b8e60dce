#include "product/driver.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "core/memory.hpp"
#include "product/blocked.hpp"
#include "product/execution.hpp"
#include "product/in_place.hpp"
#include "product/integer.hpp"
#include "product/plain_loops.hpp"
#include "product/shared_rows.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"
#include "weights/rows.hpp"

namespace oarlock {
namespace {

const void* right_operand_at(const Product& computed, Index column) {
  return computed.packed != nullptr ? computed.packed->line(column, 0) : computed.b.from(0, column).data;
}

/// The task for a part of a product, summed into its own c.
Task task_for(const Product& computed, const Part& part, StagedRows shared_a, bool reversed) {
  return {part, computed.c.from(part.row, part.column), computed.epilogue_from(part.column), shared_a,
          reversed};
}

/// Does a task for `count` members of a batch, whose operands lie `steps` bytes apart.
[[gnu::always_inline]] inline void run_in_place(const Product& computed, const Method& method,
                                                const Task& task, Index count, const Batch::Offsets& steps,
                                                Isa isa) {
  InPlaceProduct(computed, method, task.part, task.c, task.epilogue, task.reversed, isa)
      .run({computed.a.from(task.part.row, 0).data, right_operand_at(computed, task.part.column), task.c.data,
            count, steps[0], steps[1], steps[2]});
}

/// Writes finished `sums` to c through an epilogue.
void fold(const Matrix& sums, const Product& product, const kernels::Epilogue& epilogue, Isa isa) {
  kernels::Block block{};
  block.rows = product.m;
  block.columns = product.n;
  block.a = sums.data;
  block.a_row_stride = sums.row_bytes();
  block.c = product.c.data;
  block.c_row_stride = product.c.row_bytes();
  block.epilogue = epilogue;
  kernels::product_kernels(isa, sums.dtype).fold(block);
}

/// One run of a plan, with the memory that its threads share.
class Execution {
 public:
  Execution(const Product& computed, const Batch& batch, const Plan& plan, const ContextState& context)
      : product_(computed),
        batch_(batch),
        plan_(plan),
        partition_(plan.partition),
        context_(context),
        reversed_(walks_backwards(computed, plan.method)),
        a_bytes_(partition_.shares_a ? SharedRows::bytes(computed, plan.method) : 0),
        scratch_(a_bytes_ + (partition_.depth_parts > 1 ? partition_.depth_parts * partial_bytes() : 0)) {
    if (partition_.shares_a) shared_a_.emplace(computed, plan.method, scratch_.data(), context.isa);
  }

  void run() {
    if (partition_.threads == 1) return run_members(product_.whole(), 0, batch_.count());
    parallel_for(context_, partition_.threads, items_of(partition_), [&](Index item) {
      const Index index = part_of_item(partition_, item, reversed_);
      if (index < 0) return;
      const Index share = index / partition_.parts_of_member();
      run_members(part_of(product_, plan_.method, partition_, index % partition_.parts_of_member()),
                  even_split(batch_.count(), partition_.member_parts, share),
                  even_split(batch_.count(), partition_.member_parts, share + 1));
    });
    for (Index block = 0; partition_.depth_parts > 1 && block < partition_.depth_parts; ++block) {
      fold(partial_sums(block), product_,
           epilogue_of_block(product_.epilogue, block == 0, block + 1 == partition_.depth_parts),
           context_.isa);
    }
  }

 private:
  Index partial_row() const { return round_up(product_.n, kernels::narrow_panel_columns); }
  Index partial_bytes() const { return product_.m * partial_row() * bytes_of(product_.sums()); }
  Matrix partial_sums(Index block) const {
    return {scratch_.data() + a_bytes_ + block * partial_bytes(), product_.sums(), partial_row(), 1};
  }

  void run_members(const Part& part, Index begin, Index end) {
    const StagedRows a = shared_a_ ? shared_a_->ready() : StagedRows{};
    if (partition_.depth_parts > 1) {
      const Matrix sums = partial_sums(part.step / plan_.method.depth_block).from(part.row, part.column);
      return run_one(product_, {part, sums, {}, a, reversed_});
    }
    if (batch_.count() == 1) return run_one(product_, task_for(product_, part, a, reversed_));
    const Batch::Offsets steps = as_computed(batch_.inner_stride());
    const Batch::Offsets bytes{steps[0] * bytes_of(product_.a.dtype), steps[1] * bytes_of(product_.b.dtype),
                               steps[2] * bytes_of(product_.c.dtype)};
    batch_.for_each_run(begin, end, [&](const Batch::Offsets& offsets, Index count) {
      Product member = product_.moved(as_computed(offsets));
      const auto one_by_one = [&] {
        for (; count > 0; --count, member.move(steps)) run_one(member, task_for(member, part, a, reversed_));
      };
      if (!plan_.method.in_place) return one_by_one();
      const auto all_at_once = [&] {
        run_in_place(member, plan_.method, task_for(member, part, a, reversed_), count, bytes, context_.isa);
      };
      run_or_do_without_memory(member, context_, all_at_once, one_by_one);
    });
  }

  /// Other tasks may have added to c by now, so only this one can be done in another way.
  void run_one(const Product& member, const Task& task) const {
    run_or_do_without_memory(
        member, context_, [&] { run_task(member, plan_, task, context_.isa); },
        [&] { multiply_in_plain_loops(member, task, partition_.is_triangle); });
  }

  Batch::Offsets as_computed(Batch::Offsets offsets) const {
    if (plan_.method.transposes) std::swap(offsets[0], offsets[1]);
    return offsets;
  }

  const Product& product_;
  const Batch& batch_;
  const Plan& plan_;
  const Partition& partition_;
  const ContextState& context_;
  bool reversed_;
  Index a_bytes_;
  Scratch scratch_;
  std::optional<SharedRows> shared_a_;
};

void run_on_unpacked_weight(const Product& product, const Batch& batch, const Plan& plan,
                            const ContextState& context) {
  const Panels& packed = *product.packed;
  const Scratch weight(product.n * product.k * bytes_of(packed.dtype));
  const Product computed = computed_product(product, plan.method, weight.data());
  const Matrix rows = product.backward ? computed.a.t() : computed.a;
  for (Index row = 0; row < packed.layout.outputs; row += packed.width())
    read_rows(packed, row, std::min(packed.width(), packed.layout.outputs - row), rows.from(row, 0),
              context.isa);
  Execution(computed, batch, plan, context).run();
  for (Index position = 0; product.is_layer() && position < batch.count(); ++position) {
    Product member = product;
    member.c = product.c.moved(batch.offsets(position)[2]);
    fold(member.c, member, {.bias = product.epilogue.bias, .activation = product.epilogue.activation},
         context.isa);
  }
}

[[gnu::noinline]] void apply_epilogue(const Product& product, const Batch& batch,
                                      const ContextState& context) {
  Batch outputs;
  for (int axis = 0; axis < batch.rank(); ++axis)
    outputs.add_inner_axis(batch.length(axis), {0, 0, batch.stride(axis)[2]});
  multiply_native(without_inputs(product), outputs, context);
}

/// Copies a few members' b side by side, multiplies them as one, and deals the result out to their c.
[[gnu::noinline]] void multiply_joined(const Product& product, const Batch& batch, Index most,
                                       const ContextState& context) {
  const DType sums = product.sums();
  const Index stride = padded_bytes(most * product.n * bytes_of(sums));
  const Scratch scratch((product.k + product.m) * stride);
  Product joined = product;
  joined.b = {scratch.data(), sums, stride / bytes_of(sums), 1};
  joined.c = joined.b.from(product.k, 0);
  for (Index first = 0; first < batch.count();) {
    const Index count = std::min(most, batch.inner_length() - first % batch.inner_length());
    const auto for_each_member = [&](const auto& copy) {
      for (Index member = 0; member < count; ++member)
        copy(batch.offsets(first + member), member * product.n);
    };
    for_each_member([&](const Batch::Offsets& offsets, Index column) {
      copy_matrix(context.isa, product.b.moved(offsets[1]), joined.b.from(0, column), product.k, product.n);
      if (product.epilogue.beta != 0)
        copy_matrix(context.isa, product.c.moved(offsets[2]), joined.c.from(0, column), product.m, product.n);
    });
    joined.a = product.a.moved(batch.offsets(first)[0]);
    joined.n = count * product.n;
    multiply_native(joined, {}, context);
    for_each_member([&](const Batch::Offsets& offsets, Index column) {
      copy_matrix(context.isa, joined.c.from(0, column), product.c.moved(offsets[2]), product.m, product.n);
    });
    first += count;
  }
}

[[gnu::cold]] void multiply_without_memory(const Product& product, const Batch& batch) {
  for (Index position = 0; position < batch.count(); ++position) {
    const Product member = product.moved(batch.offsets(position));
    multiply_in_plain_loops(member, {member.whole(), member.c, member.epilogue});
  }
}

}  // namespace

Product without_inputs(Product product) {
  alignas(cache_line) static constexpr std::array<std::byte, cache_line> zeros{};
  product.k = 1;
  product.a = product.b = {const_cast<std::byte*>(zeros.data()),
                           product.c.dtype == DType::i32 ? DType::i8 : product.sums(), 0, 0};
  product.epilogue.alpha = 1;
  product.packed = nullptr;
  product.arithmetic = Arithmetic::full;
  return product;
}

int available_threads(const ContextState& context) { return in_parallel_task() ? 1 : context.threads(); }

bool walks_backwards(const Product& computed, const Method& method) {
  struct Walk {
    const void* b;
    bool was_backwards;
  };
  static constinit thread_local std::array<Walk, 7> recent{};
  if (computed.packed == nullptr && (method.path != Path::dots || method.in_place)) return false;
  const void* b = right_operand_at(computed, 0);
  Walk& last = recent[reinterpret_cast<std::uintptr_t>(b) / cache_line % recent.size()];
  last = {b, last.b == b && !last.was_backwards};
  return last.was_backwards;
}

void run_task(const Product& computed, const Plan& plan, const Task& task, Isa isa) {
  if (plan.method.in_place) return run_in_place(computed, plan.method, task, 1, {}, isa);
  if (plan.method.path == Path::integers) return multiply_integers(computed, plan, task, isa);
  multiply_blocked(computed, plan, task, isa);
}

void run_plan(const Product& product, const Batch& batch, const Plan& plan, const ContextState& context) {
  const Method& method = plan.method;
  if (method.unpacks_weight) return run_on_unpacked_weight(product, batch, plan, context);
  if (method.transposes) return Execution(product.transposed(), batch, plan, context).run();
  if (!method.in_place || plan.partition.threads > 1 || batch.count() > 1)
    return Execution(product, batch, plan, context).run();
  // Nothing is shared, and setting up to share would take as long as the product.
  run_in_place(product, method,
               {product.whole(), product.c, product.epilogue, {}, walks_backwards(product, method)}, 1, {},
               context.isa);
}

void multiply_native(const Product& product, const Batch& batch, const ContextState& context) {
  if (product.m == 0 || product.n == 0 || batch.count() == 0) return;
  if (ignores_inputs(product)) return apply_epilogue(product, batch, context);
  const auto as_planned = [&] {
    if (const Index joined = members_to_join(product, batch); joined > 1)
      return multiply_joined(product, batch, joined, context);
    const Plan plan = plan_product(product, batch.count(), context, available_threads(context));
    if (context.is_traced) [[unlikely]]
      Trace::planned(describe(plan));
    run_plan(product, batch, plan, context);
  };
  run_or_do_without_memory(product, context, as_planned, [&] { multiply_without_memory(product, batch); });
}

}  // namespace oarlock
