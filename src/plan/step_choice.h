#pragma once

#include "plan/plan.h"

namespace tare {

// Takes from each treatment the steps that its site does not allow, and warns where a user would miss them.
void settle_steps(Plan& plan, const Inventory& inventory);

// Whether smoothing is what the method is for.
inline bool is_classic(const Method& method) { return method.name == "awq" || method.name == "smoothquant"; }

}  // namespace tare
