#include "base/memory_budget.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/control_groups.h"
#include "base/error.h"
#include "base/ranks.h"
#include "base/sizes.h"

namespace tare {
namespace {

int64_t machine_limit() {
  return std::min(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE), container_limits().memory);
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
