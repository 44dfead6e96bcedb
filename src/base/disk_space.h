#pragma once

#include <cstdint>
#include <string>

#include "base/file.h"

namespace tare {

// An Error of Fault::kMachine unless the folder's disk has room. `user` is what needs it, such as "the job".
void require_disk_space(const Path& folder, int64_t bytes, const std::string& user, const std::string& remedy);

}  // namespace tare
