// The limits that a container sets on the process, through Linux's control groups of version 1 or 2.
#pragma once

#include <cstdint>

#include "base/file.h"

namespace tare {

// Each is the tightest that any group sets, from the process's own up to the root, or INT64_MAX if none does.
struct ContainerLimits {
  int64_t memory = INT64_MAX;  // In bytes.
  int64_t cores = INT64_MAX;   // This is the CPU quota, rounded up.
};

ContainerLimits container_limits(const Path& membership = "/proc/self/cgroup", const Path& root = "/sys/fs/cgroup");

}  // namespace tare
