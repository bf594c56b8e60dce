#include "decomposition_data.hpp"
#include "oarlock/linalg.hpp"

namespace bench {
namespace {

using namespace oarlock;

template <class T>
struct Ways {
  explicit Ways(DecompositionData<T>& data) : d(data) {}

  std::vector<std::function<void()>> all() const {
    if (d.operation == "lu") return {[this] { linalg::lu_factor(a, x, pivots); }};
    if (d.operation == "inv") return {[this] { linalg::inv(a, x); }};
    if (d.operation == "solve") return {[this] { linalg::solve(a, b, solution); }};
    if (d.operation == "cholesky") return {[this] { linalg::cholesky(a, x); }};
    if (d.operation == "eigh") return {[this] { linalg::eigh(a, s, x); }};
    if (d.operation == "svd") return {[this] { linalg::svd(a, x, s, vh); }};
    return {[this] {
      linalg::cholesky(a, x);
      linalg::cholesky_solve(x, b, solution);
    }};
  }

  DecompositionData<T>& d;
  Dims squares{d.count, d.n, d.n}, columns{d.count, d.n, 1};
  View a = view(d.a, squares), x = view(d.x, squares), vh = view(d.vh, squares);
  View b = view(d.b, columns), solution = view(d.s, columns), s = view(d.s, {d.count, d.n});
  View pivots = view(d.pivots, {d.count, d.n});
};

const DecompositionOperations<Ways> operations;

}  // namespace
}  // namespace bench
