#include "base/memory_budget.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/file.h"
#include "base/ranks.h"
#include "base/sizes.h"
#include "base/strings.h"

namespace tare {
namespace {

int64_t limit_in(const Path& file) {
  int64_t limit = INT64_MAX;  // It stays so if the file says "max".
  if (!is_file(file)) return limit;
  const std::string text = read_file(file, kMiB);
  std::from_chars(text.data(), text.data() + text.size(), limit);
  return limit;
}

// Every control group from the process's own up to the root may set a limit; version 1 and 2 name it differently.
int64_t machine_limit() {
  int64_t limit = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const Path membership = "/proc/self/cgroup";
  const Path root = "/sys/fs/cgroup";
  const std::string groups = is_file(membership) ? read_file(membership, kMiB) : "";
  for (const std::string_view line : split(groups, '\n')) {
    const auto parts = split(line, ':');
    if (parts.size() != 3 || (!parts[1].empty() && parts[1] != "memory")) continue;
    for (Path group = Path(parts[2]).relative_path();; group = group.parent_path()) {
      limit = std::min(
          {limit, limit_in(root / group / "memory.max"), limit_in(root / "memory" / group / "memory.limit_in_bytes")});
      if (group.empty()) break;
    }
  }
  return limit;
}

}  // namespace

MemoryBudget::MemoryBudget(int64_t bytes)
    : chosen_(bytes > 0), limit_(chosen_ ? bytes : machine_limit() / world().on_this_machine()) {}

int64_t MemoryBudget::spare_after(int64_t needed, std::string_view or_else) const {
  // Without --max-memory, tare leaves half of the rest to the page cache and to other programs.
  if (needed <= limit_) return (limit_ - needed) / (chosen_ ? 1 : 2);
  throw Error({.fault = chosen_ ? Fault::kInput : Fault::kMachine,
               .place = chosen_ ? "--max-memory" : "",
               .cause = fmt::format("this job needs {} of memory, but may use only {}", format_size(needed),
                                    format_size(limit_)),
               .remedy = fmt::format("allow {}M or more, or {}", divide_up(needed, 1000000), or_else)});
}

int64_t MemoryBudget::room_for_weights(int64_t needed) const {
  const int64_t spare = spare_after(needed, "work on fewer or shorter sequences at once");
  return chosen_ ? spare : spare / 5 * 8;
}

}  // namespace tare
