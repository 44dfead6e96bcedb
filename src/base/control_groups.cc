#include "base/control_groups.h"

#include <algorithm>
#include <charconv>

#include "base/sizes.h"
#include "base/strings.h"

namespace tare {
namespace {

std::string setting_in(const Path& file) { return is_file(file) ? read_file(file, kMiB) : ""; }

// "max", -1 and a missing file all mean that there is no limit.
int64_t limit_of(std::string_view text) {
  int64_t limit = 0;
  std::from_chars(text.data(), text.data() + text.size(), limit);
  return limit > 0 ? limit : INT64_MAX;
}

// A group may use `quota` microseconds of processor time in each `period`.
int64_t cores_of(std::string_view quota, std::string_view period) {
  return limit_of(quota) == INT64_MAX || limit_of(period) == INT64_MAX ? INT64_MAX
                                                                       : 1 + ((limit_of(quota) - 1) / limit_of(period));
}

}  // namespace

ContainerLimits container_limits(const Path& membership, const Path& root) {
  ContainerLimits limits;
  const std::string groups = setting_in(membership);
  // A line is "ID:CONTROLLERS:PATH". Version 2 has no controllers there, and version 1 mounts each list on its own.
  for (const std::string_view line : split(groups, '\n')) {
    const auto parts = split(line, ':');
    if (parts.size() < 3) continue;
    for (Path group = Path(line.substr(parts[2].data() - line.data())).relative_path();; group = group.parent_path()) {
      const auto setting = [&](const char* name) { return setting_in(root / parts[1] / group / name); };
      limits.memory =
          std::min({limits.memory, limit_of(setting("memory.max")), limit_of(setting("memory.limit_in_bytes"))});
      const std::string both = setting("cpu.max");
      limits.cores = std::min({limits.cores, cores_of(both, split(both, ' ').back()),
                               cores_of(setting("cpu.cfs_quota_us"), setting("cpu.cfs_period_us"))});
      if (group.empty()) break;
    }
  }
  return limits;
}

}  // namespace tare
