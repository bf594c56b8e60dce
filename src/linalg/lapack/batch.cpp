// Loops a LAPACK over a batch, with threads over the matrices or inside the library but never both.

#include <algorithm>

#include "linalg/lapack/worker.hpp"
#include "threads/parallel.hpp"
#include "backends/vendor/search.hpp"

namespace oarlock::linalg {
namespace {

lapack::Algorithm* algorithm_for(Operation operation) {
  switch (operation) {
    case Operation::lu_factor: return lapack::lu_factor;
    case Operation::lu_solve: return lapack::lu_solve;
    case Operation::lu_inv: return lapack::lu_inv;
    case Operation::solve: return lapack::solve;
    case Operation::inv: return lapack::inv;
    case Operation::det: return lapack::det;
    case Operation::slogdet: return lapack::slogdet;
    case Operation::cholesky: return lapack::cholesky;
    case Operation::cholesky_solve: return lapack::cholesky_solve;
    case Operation::solve_triangular: return lapack::solve_triangular;
    case Operation::qr: return lapack::qr;
    case Operation::eigh: return lapack::eigh;
    case Operation::eig: return lapack::eig;
    case Operation::svd: return lapack::svd;
    case Operation::pinv: return lapack::pinv;
    case Operation::lstsq: break;
  }
  return lapack::lstsq;
}

/// Roughly, multiply-adds.
double work_of_one_matrix(const Problem& problem) {
  const Matrix& a = problem.a();
  const Index width =
      std::max({a.shorter_side(), problem.inputs[1].first.columns, problem.inputs[2].first.columns});
  return (static_cast<double>(a.rows) + 8) * (static_cast<double>(a.columns) + 8) *
         (static_cast<double>(width) + 8);
}

constexpr double work_per_thread = 20'000;
/// A library's own threads begin to pay at about order 128.
constexpr double work_for_library_threads = 2e6;

}  // namespace

void run_on_lapack(Batch& batch, const ContextState& context) {
  const vendor::Library& library = vendor::lapack_of(context);
  lapack::Algorithm* algorithm = algorithm_for(batch.problem().operation);
  const double work = work_of_one_matrix(batch.problem());
  const int threads = threads_for(context, work * static_cast<double>(batch.count()), work_per_thread);
  const bool threads_inside = batch.count() < threads && work >= work_for_library_threads;
  const int library_threads = threads_inside ? threads : 1;

  // Some libraries have one count for the whole process, which must be settled before any worker calls.
  const vendor::ThreadScope callers_scope(library, library_threads);
  parallel_ranges(context, threads_inside ? 1 : threads, batch.count(), 1, [&](Index begin, Index end) {
    const vendor::ThreadScope scope(library, library_threads);
    lapack::Worker worker(library, batch.problem());
    for (Index position = begin; position < end; ++position) {
      worker.begin_matrix();
      batch.finish(position, algorithm(worker, batch.operands(position)));
    }
  });
}

}  // namespace oarlock::linalg
