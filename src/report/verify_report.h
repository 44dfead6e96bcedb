// The JSON and the summary of `tare verify`.
#pragma once

#include <string>

#include "audit/checks.h"
#include "tare/tare.h"

namespace tare {

// `name` is the checkpoint as the user gave it.
Report verify_report(const std::string& name, const Verification& result, std::vector<std::string> warnings);

}  // namespace tare
