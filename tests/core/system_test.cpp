#include "core/system.hpp"

#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

namespace fs = std::filesystem;

int cpus_under(const std::string& membership, const std::map<std::string, std::string>& files) {
  const fs::path root = fs::temp_directory_path() / ("oarlock-cgroup-" + std::to_string(getpid()));
  fs::create_directories(root);
  std::ofstream(root / "membership") << membership;
  for (const auto& [name, content] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content << '\n';
  }
  const int cpus = cap_by_cgroup_quota(64, root / "membership", root);
  fs::remove_all(root);
  return cpus;
}

TEST(Cgroup, TheLowestQuotaCapsTheThreads) {
  EXPECT_EQ(cpus_under("0::/\n", {{"cpu.max", "300000 100000"}}), 3);
  EXPECT_EQ(cpus_under("0::/job\n", {{"job/cpu.max", "50000 100000"}}), 1);
  EXPECT_EQ(cpus_under("0::/job\n", {{"job/cpu.max", "max 100000"}}), 64);
  EXPECT_EQ(
      cpus_under("0::/pod/job\n", {{"pod/cpu.max", "200000 100000"}, {"pod/job/cpu.max", "max 100000"}}), 2);
  EXPECT_EQ(cpus_under("", {}), 64);
}

TEST(Cgroup, Version1IsReadToo) {
  const std::string membership = "5:cpuset:/other\n4:cpu,cpuacct:/job\n";
  EXPECT_EQ(
      cpus_under(membership, {{"cpu/job/cpu.cfs_quota_us", "-1"}, {"cpu/job/cpu.cfs_period_us", "100000"}}),
      64);
  EXPECT_EQ(cpus_under(membership, {{"cpu/cpu.cfs_quota_us", "250000"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            3);
}

TEST(Affinity, CapsTheThreads) {
  EXPECT_TRUE(succeeds_in_child([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 && usable_cpus() == 1;
  }));
}

TEST(Context, ResolvesItsOptions) {
  EXPECT_EQ(Context({.threads = 3}).threads(), 3);
  EXPECT_EQ(Context({.isa = Isa::portable}).isa(), Isa::portable);
  set_num_threads(5);
  EXPECT_EQ(Context().threads(), 5);
  set_num_threads(0);
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "threads is -1", [] { Context({.threads = -1}); }));
}

}  // namespace
}  // namespace oarlock::test
