// The parts of a report that `quantize`, its dry run and `convert` share.
#pragma once

#include <string>

#include "pipeline/output/output.h"

namespace tare {

// These two give what is known before the work.
Json plan_json(const PlannedOutput& planned);
std::string plan_summary(const PlannedOutput& planned);

// Gives "vLLM on H100" for a KL that followed that engine's arithmetic, and null without an engine.
Json computed_as_json(const Engine* engine, const Claims& claims);

void add_written(const std::string& output, const SideFiles& side_files, Json& report);
std::string skipped_summary(const SideFiles& side_files);

}  // namespace tare
