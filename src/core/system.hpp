#pragma once

#include <string>

#include "core/arithmetic.hpp"

// What only Linux offers is in system.cpp alone, each with a POSIX default.

namespace oarlock {

/// The CPUs that the process's affinity and its cgroup's quota allow; at least 1.
int usable_cpus();

/// Caps `cpus` by the lowest quota of a cgroup and its ancestors. `membership` is the path of a file like
/// /proc/self/cgroup, and `mount` that of a folder like /sys/fs/cgroup.
int cap_by_cgroup_quota(int cpus, const std::string& membership, const std::string& mount);

std::string cpu_name();
Index l2_cache_bytes();
bool has_arm_dot_product();

void advise_huge_pages(void* data, Index bytes);

/// Names a new worker, and frees it from the affinity of whichever thread happened to start it.
void prepare_worker_thread();

/// The flag of `dlopen` that makes a library prefer its own symbols. It is 0 where there is none, and where
/// it would bypass a sanitizer's or a host's malloc.
int self_binding_flag();

}  // namespace oarlock
