// Where tare chooses the layout, every engine must run the checkpoint rightly or refuse it. Several would rather skip
// the scales that they do not expect, and run the codes as if they were weights.
#pragma once

#include "layouts/checkpoint.h"

namespace tare {

// The recipe's plan with its safeguards. `target` may be null.
Plan make_safe_plan(Recipe recipe, const Layout& layout, const Checkpoint& source, const Engine* target);

// Marks the engines that must be made to refuse it.
void bar_misreaders(Plan& plan, const Layout& layout, const Inventory& inventory);
// Bars transformers in a config.json, if the plan asks for that.
void guard_config(const Plan& plan, Json& config);

}  // namespace tare
