// The JSON and the summary of `tare convert`.
#pragma once

#include "pipeline/output/output.h"
#include "pipeline/quantize/conversion.h"

namespace tare {

Report convert_report(const std::string& output, const PlannedOutput& planned, const SideFiles& side_files,
                      const ScaleChange& change, const Resume& resume);

}  // namespace tare
