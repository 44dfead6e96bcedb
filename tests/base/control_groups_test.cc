#include "base/control_groups.h"

#include <gtest/gtest.h>

#include <map>

#include "support/scratch.h"

namespace tare {
namespace {

ContainerLimits limits_with(const std::string& membership, const std::map<std::string, std::string>& files) {
  const Scratch root;
  for (const auto& [name, text] : files) {
    make_folders((root / name).parent_path());
    write_file(root / name, text);
  }
  write_file(root / "membership", membership);
  return container_limits(root / "membership", root / "");
}

TEST(ControlGroups, Version2TakesTheTightestOnTheWayToTheRoot) {
  const ContainerLimits limits = limits_with("0::/pods/a:b\n", {{"pods/a:b/cpu.max", "max 100000\n"},
                                                                {"pods/a:b/memory.max", "3000\n"},
                                                                {"pods/cpu.max", "250000 100000\n"},
                                                                {"pods/memory.max", "max\n"},
                                                                {"cpu.max", "800000 100000\n"}});
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.memory, 3000);
}

// Docker mounts the container's own group as the root, so the path that the process is told does not exist.
TEST(ControlGroups, Version1HasAMountForEachListOfControllers) {
  const ContainerLimits limits =
      limits_with("4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n", {{"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                                                                    {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                                                                    {"memory/memory.limit_in_bytes", "4000\n"}});
  EXPECT_EQ(limits.cores, 1);
  EXPECT_EQ(limits.memory, 4000);
}

TEST(ControlGroups, NoQuotaIsNoLimit) {
  EXPECT_EQ(limits_with("3:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}).cores,
            INT64_MAX);
  EXPECT_EQ(limits_with("", {}).memory, INT64_MAX);
}

}  // namespace
}  // namespace tare
