// A tolerant context gives the product whichever of its allocations fail.

#include <thread>

#include "load/allocations.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;

/// On a new thread, which has kept no scratch.
template <class Call>
void with_failing_allocations(unsigned odds, const Call& call) {
  std::thread([&] {
    fail_allocations(odds);
    fail_allocations_elsewhere(odds);
    EXPECT_NO_THROW(call());
    fail_allocations_elsewhere(0);
    fail_allocations(0);
  }).join();
}

TEST(NoMemory, EachSumIsAddedOnce) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const auto [m, n, k] : {std::array<Index, 3>{20, 20, 20}, {130, 150, 600}, {3, 17, 9000}}) {
      const Tensor a = tensor_of(dtype, {m, k}, random_integers(m * k, 1));
      const Tensor b = tensor_of(dtype, {n, k}, random_integers(n * k, 2));
      const ConstView twice_b = ConstView(b.t()).broadcast_to({2, k, n});
      const PackedWeight weight = pack(b);
      for (const auto& [threads, odds] : {std::pair{1, 1U}, {3, 1U}, {3, 2U}}) {
        const Context context({.threads = threads, .tolerant = true});
        Tensor c = tensor_of(dtype, {m, n}, {1}), gram(dtype, {n, n});
        Tensor batch = tensor_of(dtype, {2, m, n}, {1});
        const Values once = reference_product(a, b.t(), c, 2, 1).values;
        const Values twice = reference_product(a, b.t(), c, 4, 1).values;
        with_failing_allocations(odds, [&] { gemm(a, b.t(), c, {2, 1}, context); });
        EXPECT_TRUE(holds(c, once));
        with_failing_allocations(odds, [&] { linear(a, weight, c, {.alpha = 2, .beta = 1}, context); });
        EXPECT_TRUE(holds(c, twice));
        with_failing_allocations(odds, [&] { matmul(a, twice_b, batch, {2, 1}, context); });
        EXPECT_TRUE(holds(batch.view().select(0, 1), once));
        const PreparedProduct prepared(a, b.t(), c, {2, 0}, context);
        with_failing_allocations(odds,
                                 [&] { prepared.run(a.view().data(), b.view().data(), c.view().data()); });
        EXPECT_TRUE(holds(c, reference_product(a, b.t(), c, 2).values));
        with_failing_allocations(odds, [&] { gemm(b, b.t(), gram, {}, context); });
        EXPECT_TRUE(holds(gram, reference_product(b, b.t(), gram).values));
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::test
