// Parses the JSON responses of the hub's API. A malformed one is an Error of Fault::kMachine.
#pragma once

#include <string>

#include "hub/cache.h"

namespace tare {

[[noreturn]] void fail_answer(const std::string& repository, const std::string& cause);

std::string read_commit(const std::string& repository, const std::string& answer);
// Adds one page of a commit's file tree to the listing.
void add_listed_files(const std::string& repository, const std::string& answer, HubListing& listing);

}  // namespace tare
