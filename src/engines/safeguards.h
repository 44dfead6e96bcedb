// Adjusts a plan so that every engine either runs the output correctly or refuses it. Left alone, several skip the
// scales that they do not expect, and run the codes as if they were weights.
#pragma once

#include "engines/engine.h"

namespace tare {

// Plans a recipe in a layout that tare chose. Without targets the plan is for every engine. `gpu` may be null.
Plan make_safe_plan(Recipe recipe, const Layout& layout, const Checkpoint& source, const Engines& targets,
                    const Gpu* gpu);

// Whether the layout and schemes let config.json describe the tensors in compressed-tensors' terms.
bool may_restate(const Usage& usage);

// Adds the safeguards that every output gets, whoever chose its layout.
void add_safeguards(Plan& plan, const Usage& usage);

// Makes each engine that would misread the output refuse it instead.
void bar_misreaders(Plan& plan, const Usage& usage);

}  // namespace tare
