// Decides which of a method's steps each site can take.
#pragma once

#include "plan/plan.h"

namespace tare {

// Removes from each treatment the steps that its site does not allow, and warns where a user would miss them.
void settle_steps(Plan& plan, const Inventory& inventory);

}  // namespace tare
