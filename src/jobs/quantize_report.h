#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/quantize_request.h"
#include "pipeline/quantizer.h"
#include "tare/tare.h"
#include "text/windows.h"

namespace tare {

struct QuantizeOutcome {
  std::string output;
  const PlannedOutput& planned;
  std::vector<std::string> warnings;
  std::vector<std::string> copied_files;
  std::vector<std::string> skipped_files;
  std::optional<Windows> calibration;
  std::vector<LayerError> errors;
  std::vector<ExpertTokens> expert_tokens;
};

Report report_on(const QuantizeOutcome& outcome);

// The part of a report that is known before the work.
Json plan_json(const PlannedOutput& planned);
std::string plan_summary(const PlannedOutput& planned);
std::string engine_summary(const PlannedOutput& planned);

}  // namespace tare
