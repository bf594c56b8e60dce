#pragma once

#include <cstddef>
#include <string>
#include <vector>

// Which CPUs the process may use, and where its threads go. hwloc reads neither a cgroup's quota nor OpenMP's
// places, and would bring libudev with it.

namespace oarlock {

using Cpus = std::vector<int>;

/// How many the process's affinity and its cgroup's quota allow; at least 1.
int usable_cpus();

/// The same, counting the hyperthreads of one core once.
int usable_cores();

/// How many physical cores these CPUs lie on. `folder` is like /sys/devices/system/cpu.
int count_cores(const Cpus& cpus, const std::string& folder);

/// Caps `cpus` by the lowest quota of a cgroup and its ancestors. `membership` is the path of a file like
/// /proc/self/cgroup, and `mount` that of a folder like /sys/fs/cgroup.
int cap_by_cgroup_quota(int cpus, const std::string& membership, const std::string& mount);

/// Orders `cpus` from `first`, with one of each physical core before any twin.
Cpus cores_before_twins(Cpus cpus, int first, const std::string& folder);

/// The allowed CPUs in that order, from the calling thread's.
Cpus cpus_for_threads();

/// Names a new worker and moves it to the CPU of its number. It is not pinned: the scheduler leaves it there
/// until something else needs that CPU.
void prepare_worker_thread(const Cpus& cpus, std::size_t number);

}  // namespace oarlock
