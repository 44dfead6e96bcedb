#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/mixed_precision.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/quantize/quantizer.h"
#include "pipeline/texts/calibration.h"
#include "report/output_report.h"
#include "tare/tare.h"

namespace tare {

struct QuantizeOutcome {
  std::string output;
  const PlannedOutput& planned;
  std::vector<std::string> warnings;
  const Mix* mix = nullptr;
  SideFiles side_files;
  std::optional<Calibration> calibration;
  std::vector<LayerError> errors;
  std::vector<ExpertTokens> expert_tokens;
  Fallbacks fallbacks;
  int64_t resumed_layers = 0;
  std::optional<OutputKl> kl;
};

Report report_on(const QuantizeOutcome& outcome);
// Adds the source's name and the command to the report, and gives what goes into the output beside the checkpoint.
std::vector<ConfigFile> report_files(const QuantizeOptions& options, const QuantizeOutcome& outcome, Report& report);

}  // namespace tare
