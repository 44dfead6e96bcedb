#include "base/disk_space.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/sizes.h"

namespace tare {

void require_disk_space(const Path& folder, int64_t bytes, const std::string& user, const std::string& remedy) {
  if (bytes <= 0) return;
  const int64_t available = free_space(folder);
  if (bytes <= available) return;
  throw Error({.fault = Fault::kMachine,
               .file = folder,
               .cause = fmt::format("{} needs {} on this disk, which has only {} free", user, format_size(bytes),
                                    format_size(available)),
               .remedy = remedy});
}

}  // namespace tare
