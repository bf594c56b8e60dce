// Loops a LAPACK over a batch, with threads over the matrices or inside the library but never both.

#include "backends/vendor/search.hpp"
#include "linalg/cpu.hpp"
#include "linalg/lapack/worker.hpp"
#include "threads/parallel.hpp"

namespace oarlock::linalg {
namespace {

Status compute(lapack::Worker& worker, Workspace& workspace, const Family& family, Operation operation) {
  worker.use(workspace);
  switch (operation) {
    case Operation::qr: return lapack::qr(worker, family.operands());
    case Operation::eigh: return lapack::eigh(worker, family.operands());
    case Operation::generalized_eigh: return lapack::generalized_eigh(worker, family.operands());
    case Operation::eig: return lapack::eig(worker, family.operands());
    case Operation::svd: return lapack::svd(worker, family.operands());
    case Operation::pinv: return lapack::pinv(worker, family.operands());
    case Operation::lstsq: return lapack::lstsq(worker, family.operands());
    default: return system_algorithm(operation)(worker, workspace, family);
  }
}

void run_families(Batch& batch, Index begin, Index end, const vendor::Library& library, int library_threads) {
  const vendor::ThreadScope scope(library_threads, work_of_a_family(batch));
  lapack::Worker worker(library, batch.problem());
  for_each_family(batch, begin, end, [&](Workspace& workspace, const Family& family) {
    return compute(worker, workspace, family, batch.problem().operation);
  });
}

constexpr double work_per_thread = 20'000;
/// A library's own threads begin to pay at about order 128.
constexpr double work_for_library_threads = 2e6;

}  // namespace

void run_on_lapack(Batch& batch, const ContextState& context) {
  const vendor::Library& library = vendor::lapack_of(context);
  const Index families = batch.count() / batch.family_size();
  const double work = work_of_a_family(batch);
  const int threads = threads_for(context, work * static_cast<double>(families), work_per_thread);
  const bool threads_inside = families < threads && work >= work_for_library_threads;
  const int library_threads = threads_inside ? threads : 1;

  parallel_ranges(context, threads_inside ? 1 : threads, families, 1,
                  [&](Index begin, Index end) { run_families(batch, begin, end, library, library_threads); });
}

void run_one_on_lapack(Batch& batch, Index step, const ContextState& context) {
  run_families(batch, step, step + 1, vendor::library_of(context, vendor::Interface::lapack), 1);
}

}  // namespace oarlock::linalg
