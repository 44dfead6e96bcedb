// The JSON that the hub's API answers with. What makes no sense is an Error of Fault::kMachine.
#pragma once

#include <string>

#include "hub/cache.h"

namespace tare {

[[noreturn]] void fail_answer(const std::string& repository, const std::string& cause);

std::string read_commit(const std::string& repository, const std::string& answer);
// One page of a commit's tree.
void add_listed_files(const std::string& repository, const std::string& answer, HubListing& listing);

}  // namespace tare
