#pragma once

#include "plan/plan.h"

namespace tare {

// Takes from each treatment the steps that its site does not allow, and warns where a user would miss them.
void settle_steps(Plan& plan, const Inventory& inventory);

}  // namespace tare
