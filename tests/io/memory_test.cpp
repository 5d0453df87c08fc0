#include "io/memory.h"

#include <gtest/gtest.h>

#include "base/strings.h"
#include "support/files.h"

namespace diptych::testing {

TEST(Memory, TheTightestControlGroupCountsWithoutItsFilePages) {
  const Scratch folder;
  folder.write("proc/meminfo", "MemTotal:  900 kB\nMemAvailable:     500 kB\n");
  EXPECT_EQ(available_memory(folder / "proc"), 500 << 10);

  folder.write("proc/self/cgroup", "4:memory:/slurm\n0::/job/step\n");
  folder.write("proc/self/mountinfo", concat("1 0 0:1 / ", folder / "two", " rw - cgroup2 cgroup2 rw\n", "2 0 0:2 / ",
                                             folder / "one", " rw - cgroup cgroup rw,memory\n"));
  folder.write("two/job/memory.max", "9000\n");
  folder.write("two/job/memory.stat", "anon 1000\nfile 7000\nanon_thp 0\n");
  folder.write("two/job/step/memory.max", "max\n");
  EXPECT_EQ(available_memory(folder / "proc"), 8000);

  folder.write("one/slurm/memory.limit_in_bytes", "5000\n");
  folder.write("one/slurm/memory.stat", "total_cache 2000\ntotal_rss 3000\ntotal_rss_huge 0\n");
  EXPECT_EQ(available_memory(folder / "proc"), 2000);
}

}  // namespace diptych::testing
