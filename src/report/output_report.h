// What is said of a checkpoint that is written, or would be.
#pragma once

#include <string>

#include "pipeline/output/output.h"

namespace tare {

// The part of a report that is known before the work.
Json plan_json(const PlannedOutput& planned);
std::string plan_summary(const PlannedOutput& planned);

void add_written(const std::string& output, const SideFiles& side_files, Json& report);
std::string skipped_summary(const SideFiles& side_files);

}  // namespace tare
