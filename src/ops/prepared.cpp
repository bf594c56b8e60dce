#include <optional>

#include "backends/vendor/products.hpp"
#include "oarlock/products.hpp"
#include "ops/route.hpp"
#include "product/blocked.hpp"
#include "product/integer_range.hpp"

namespace oarlock {
namespace {

struct Prepared {
  /// For a product that one call of a kernel computes.
  std::optional<InPlaceProduct> in_place;
  Product product;
  Batch batch;
  Context context;
  /// None for a product that is empty, goes to a vendor, joins its members, or has sums to check.
  std::optional<Plan> plan;
};

template <bool Transposes>
void run_in_place(const void* state, const void* a, const void* b, void* c) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  static_cast<const Prepared*>(state)->in_place->run(
      {.a = Transposes ? b : a, .b = Transposes ? a : b, .c = c});
}

void run_whole(const void* state, const void* a, const void* b, void* c) {
  constexpr Checks check("prepared product");
  const Prepared& prepared = *static_cast<const Prepared*>(state);
  const ContextState& context = state_of(prepared.context);
  const Trace trace(context, check.operation());
  Product product = prepared.product;
  product.a.data = const_cast<void*>(a);
  product.b.data = const_cast<void*>(b);
  product.c.data = c;
  if (!prepared.plan) return multiply(check, product, prepared.batch, Place::cpu(), prepared.context);
  if (trace) Trace::planned(describe(*prepared.plan));
  run_plan(product, prepared.batch, *prepared.plan, context);
}

}  // namespace

PreparedProduct::PreparedProduct(const ConstView& a, const ConstView& b, const View& c,
                                 const ProductOptions& options, const Context& context)
    : run_(run_whole) {
  constexpr Checks check("prepared product");
  const auto [product, batch, factor] = checked_matmul(check, a, b, c, options);
  check.on_cpu(c.place());
  const auto prepared = std::make_shared<Prepared>(
      Prepared{.in_place = {}, .product = product, .batch = batch, .context = context, .plan = {}});
  state_ = prepared;
  const ContextState& state = state_of(context);
  if (c.size() == 0 || product.ignores_inputs() || goes_to_vendor(product, state) ||
      members_to_join(product, batch) > 1 || may_leave_i32(product))
    return;
  const Plan& plan = prepared->plan.emplace(plan_product(product, batch.count(), state, state.threads()));
  if (!plan.is_one_call() || batch.count() > 1 || state.is_traced) return;
  // A copy of b may find no memory.
  if (state.options.tolerant && plan.method.stages_b()) return;
  const Product computed = computed_product(product, plan.method);
  prepared->in_place.emplace(computed, plan.method, computed.whole(), computed.c, /*reversed=*/false);
  run_ = plan.method.transposes ? run_in_place<true> : run_in_place<false>;
}

}  // namespace oarlock
