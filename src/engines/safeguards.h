// Where tare chooses the layout, every engine must run the checkpoint rightly or refuse it. Several would rather skip
// the scales that they do not expect, and run the codes as if they were weights.
#pragma once

#include "engines/engine.h"

namespace tare {

// The recipe's plan with its safeguards. Without targets it is for every engine, and `gpu` may be null.
Plan make_safe_plan(Recipe recipe, const Layout& layout, const Checkpoint& source, const Engines& targets,
                    const Gpu* gpu);

// Whether the layout and schemes let config.json describe the tensors in compressed-tensors' terms.
bool may_restate(const Usage& usage);

// Adds the safeguards that every output gets, whoever chose its layout.
void add_safeguards(Plan& plan, const Usage& usage);

// Makes the engines that would misread it refuse it.
void bar_misreaders(Plan& plan, const Usage& usage);

}  // namespace tare
