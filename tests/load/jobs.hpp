#pragma once

#include <functional>
#include <string>
#include <vector>

#include "oarlock/oarlock.hpp"

namespace oarlock::test {

/// Some calls on fixed inputs. Any number of threads may run one at once, and all get the same bits.
struct Job {
  Job(std::string job_name, std::function<Tensor(const Context&)> calls)
      : name(std::move(job_name)), run(std::move(calls)) {}

  std::string name;
  std::function<Tensor(const Context&)> run;
};

/// Between them they use every kind of operation. Each job's work and data are proportional to `scale`, and
/// at 1 most are just large enough to be shared among threads.
std::vector<Job> make_jobs(std::int64_t scale);

/// For the jobs. Its LAPACK is the reference, which has no threads to change its bits or to lose in a fork.
Context context_for_jobs(int threads);

}  // namespace oarlock::test
