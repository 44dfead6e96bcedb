#pragma once

#include "plan/plan.h"

namespace tare {

// For a plan that has its decisions.
Exclusions list_exclusions(const Plan& plan, const Model& model, const Inventory& inventory);

}  // namespace tare
