#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "core/affinity.hpp"
#include "core/x86_features.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

namespace fs = std::filesystem;

using Files = std::map<std::string, std::string>;

template <class Use>
auto in_folder_of(const Files& files, const Use& use) {
  const fs::path root = fs::temp_directory_path() / ("oarlock-system-" + std::to_string(getpid()));
  for (const auto& [name, content] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content << '\n';
  }
  auto result = use(root);
  fs::remove_all(root);
  return result;
}

int cpus_under(const std::string& membership, Files files) {
  files["membership"] = membership;
  return in_folder_of(
      files, [](const fs::path& root) { return cap_by_cgroup_quota(64, root / "membership", root); });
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

TEST(Affinity, TakesCoresBeforeTheirTwins) {
  const auto order = [](const std::vector<std::string>& siblings, const Cpus& allowed, int first) {
    Files files;
    for (const std::string& list : siblings)
      files["cpu" + std::to_string(files.size()) + "/topology/thread_siblings_list"] = list;
    return in_folder_of(files,
                        [&](const fs::path& root) { return cores_before_twins(allowed, first, root); });
  };
  EXPECT_EQ(order({"0-1", "0-1", "2-3", "2-3", "4", "5"}, {0, 1, 2, 3, 4, 5}, 0), (Cpus{0, 2, 4, 5, 1, 3}));
  EXPECT_EQ(order({"0-1", "0-1", "2-3", "2-3"}, {0, 1, 2, 3}, 3), (Cpus{3, 0, 1, 2}));
  EXPECT_EQ(order({"0,2", "1,3", "0,2", "1,3"}, {0, 2, 3}, 0), (Cpus{0, 3, 2}));
  EXPECT_EQ(order({}, {4, 5, 6}, 5), (Cpus{5, 6, 4}));
}

TEST(Affinity, CountsHyperthreadsOnce) {
  Files files;
  for (const char* list : {"0,2", "1,3", "0,2", "1,3", "4"})
    files["cpu" + std::to_string(files.size()) + "/topology/thread_siblings_list"] = list;
  const auto cores = [&](const Cpus& allowed) {
    return in_folder_of(files, [&](const fs::path& root) { return count_cores(allowed, root); });
  };
  EXPECT_EQ(cores({0, 1, 2, 3, 4}), 3);
  EXPECT_EQ(cores({0, 2}), 1);
  EXPECT_EQ(cores({2, 3}), 2);
  EXPECT_EQ(cores({8, 9}), 2) << "a CPU that says nothing is a core";
}

TEST(X86Features, FollowTheBitsWhoeverMadeTheCpu) {
  constexpr std::uint32_t hygon = 0x6F677948, centaur = 0x746E6543, intel = 0x756E6547;
  for (const std::uint32_t vendor : {hygon, centaur, intel}) {
    X86Registers registers{
        .vendor_ebx = vendor, .leaf_1_ecx = 0x38001000, .leaf_7_ebx = 0x128, .saved_states = 7};
    EXPECT_TRUE(X86Features(registers).avx2);
    EXPECT_FALSE(X86Features(registers).avx_vnni);
    registers.leaf_7_1_eax = 0x10;
    EXPECT_TRUE(X86Features(registers).avx_vnni);
    registers.leaf_7_ebx |= 0xC0030000;
    EXPECT_FALSE(X86Features(registers).avx512) << "the system does not save its registers";
    registers.saved_states = 0xE7;
    EXPECT_TRUE(X86Features(registers).avx512);
  }
}

TEST(X86Features, TellZensApart) {
  const auto zen = [](std::uint32_t signature, std::uint32_t leaf_7_ebx) {
    constexpr std::uint32_t amd = 0x68747541;
    return X86Features({amd, signature, 0x38001000, leaf_7_ebx, 0, 0, 0xE7}).zen;
  };
  EXPECT_EQ(zen(0xA00F11, 0x128), 3) << "Milan";
  EXPECT_EQ(zen(0xA10F11, 0xC0030128), 4) << "Genoa";
  EXPECT_EQ(zen(0xB00F21, 0xC0030128), 5) << "Turin";
}

#if defined(__x86_64__)
TEST(X86Features, IncludeThoseThatTheCompilerFinds) {
  EXPECT_GE(x86_features().avx2, __builtin_cpu_supports("avx2") != 0);
  EXPECT_GE(x86_features().avx512, __builtin_cpu_supports("avx512bw") != 0);
  EXPECT_GE(x86_features().avx512_vnni, __builtin_cpu_supports("avx512vnni") != 0);
  EXPECT_GE(x86_features().avx512_bf16, __builtin_cpu_supports("avx512bf16") != 0);
}
#endif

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
