// Finds the remedy for a job that its layout cannot hold, or that a target does not load.
#pragma once

#include <functional>
#include <string>

#include "pipeline/planning/quantize_request.h"

namespace tare {

// Describes the smallest change to the options after which `works` holds, such as "pass --algo FP8, and leave --layout
// out".
std::string refusal_advice(const QuantizeRequest& asked, const std::function<bool(const QuantizeRequest&)>& works);

}  // namespace tare
