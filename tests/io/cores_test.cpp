#include "io/cores.h"

#include <sched.h>

#include <thread>

#include "support/files.h"

namespace diptych::testing {

TEST(Cores, TheQuotaIsTheTightestAboveTheProcess) {
  const Scratch root;
  root.write("cgroup", "0::/job/step:0/task\n");
  root.write("mountinfo", concat("21 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 21 0:26 / ", root / "fs",
                                 " rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"));
  EXPECT_EQ(read_cpu_quota(root / "").cores, INFINITY);
  root.write("fs/job/cpu.max", "1250000 100000\n");
  root.write("fs/job/step:0/cpu.max", "2000000 100000\n");
  root.write("fs/job/step:0/task/cpu.max", "max 100000\n");
  root.write("fs/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(read_cpu_quota(root / "").cores, 12.5);
  EXPECT_EQ(read_cpu_quota(root / "").cgroup, root / "fs/job");
  root.write("fs/job/step:0/task/cpu.max", "150000 50000\n");
  EXPECT_EQ(read_cpu_quota(root / "").cores, 3);
}

TEST(Cores, AContainerOfVersion1HasItsOwnGroupMounted) {
  const Scratch root;
  root.write("cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  root.write("mountinfo", concat("30 21 0:26 /docker/abc ", root / "cpu", " ro - cgroup cgroup rw,cpu,cpuacct\n"));
  root.write("cpu/cpu.cfs_period_us", "100000\n");
  root.write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(read_cpu_quota(root / "").cores, INFINITY);
  root.write("cpu/cpu.cfs_quota_us", "600000\n");
  EXPECT_EQ(read_cpu_quota(root / "").cores, 6);
  EXPECT_EQ(read_cpu_quota(root / "missing").cores, INFINITY);
}

TEST(Cores, ARankGetsItsShareOfTheTighterLimit) {
  CoreLimits limits{.cores = std::vector<int>(96)};
  EXPECT_EQ(share_of(limits, 8, 8), 12);
  limits.quota.cores = 42.5;
  EXPECT_EQ(share_of(limits, 4, 8), 5);  // Four ranks on each socket.
  EXPECT_EQ(share_of(limits, 48, 8), 2);
  EXPECT_EQ(share_of(limits, 1, 64), 1);
}

TEST(Cores, AreThoseOfTheAffinityMask) {
  std::thread([] {
    const int last = find_core_limits().cores.back();
    cpu_set_t one{};
    CPU_SET(last, &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(find_core_limits().cores, std::vector{last});
    EXPECT_EQ(own_cores(), 1);
  }).join();
}

}  // namespace diptych::testing
