// The JSON report and the summary of `quantize` and of its dry run, and the reports that go into the output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pipeline/estimate/job_estimate.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/quantize/rounding_record.h"
#include "pipeline/texts/calibration.h"
#include "tare/tare.h"

namespace tare {

struct QuantizeOutcome {
  const QuantizeOptions& options;
  const PlannedOutput& planned;
  const std::optional<Mix>& mix;
  std::vector<std::string> warnings;
  SideFiles side_files;
  std::optional<Calibration> calibration;
  RoundingRecord record;
  int64_t resumed_layers = 0;
  std::optional<OutputKl> kl;
};

Report quantize_report(const QuantizeOutcome& outcome, const std::string& command);
// Gives the JSON report, the page and the model card's section. They name no local folder, and neither may `command`.
std::vector<ConfigFile> report_files(const QuantizeOutcome& outcome, const Report& report, const std::string& command);

Report dry_run_report(const PlannedOutput& planned, const std::optional<Mix>& mix, const JobEstimate& estimate,
                      std::vector<std::string> warnings);

}  // namespace tare
