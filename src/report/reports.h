// The JSON report and the summary of `quantize`, `convert`, `verify` and `compare`. Each has a source file of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "audit/checks.h"
#include "pipeline/adapters/rewriting.h"
#include "pipeline/compare/candidates.h"
#include "pipeline/distill/distillation.h"
#include "pipeline/estimate/job_estimate.h"
#include "pipeline/output/output.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/quantize/conversion.h"
#include "pipeline/quantize/rounding_record.h"
#include "pipeline/texts/calibration.h"
#include "report/report_parts.h"
#include "tare/tare.h"

namespace tare {

struct QuantizeOutcome {
  const QuantizeOptions& options;
  const PlannedOutput& planned;
  const std::optional<Mix>& mix;
  const DeviceChoice& device;
  std::vector<std::string> warnings;
  SideFiles side_files;
  std::optional<Calibration> calibration;
  RoundingRecord record;
  DType compute = DType::kF32;
  int64_t resumed_layers = 0;
  std::optional<DistillationRecord> distillation;
  std::optional<OutputKl> kl;
};

Report quantize_report(const QuantizeOutcome& outcome, const std::string& command);
// Gives the JSON report, the page, the model card and its section. They name no local folder, and neither may
// `command`.
std::vector<ConfigFile> report_files(const QuantizeOutcome& outcome, const Report& report, const std::string& command);

Report dry_run_report(const PlannedOutput& planned, const std::optional<Mix>& mix, const JobEstimate& estimate,
                      const DeviceChoice& device, std::vector<std::string> warnings);

ConfigFile convert_card(const ConvertOptions& options, const Checkpoint& source, const Report& report);
Report convert_report(const std::string& output, const PlannedOutput& planned, const SideFiles& side_files,
                      const ScaleChange& change, const Resume& resume);
Report adapter_report(const std::string& output, const RewrittenAdapter& adapter, const Resume& resume);

// `name` is the checkpoint as the user gave it.
Report verify_report(const std::string& name, const Verification& result, std::vector<std::string> warnings);

// `texts` is what the candidates were measured on, if they were. `command` repeats this comparison.
Report compare_report(const std::string& model, const Shortlist& list, const std::optional<TrialTexts>& texts,
                      const DeviceChoice& device, const std::string& command);

// The summary and the page of `compare` share the rest, which reads the JSON.
// The rows are the headings, the source, and then each candidate.
std::vector<TextRow> comparison_table(const Field& report);
// Gives a line for each reason in `rows`, which starts with the schemes that share it.
std::vector<std::string> reasons_of(const Field& rows);
// Says how the KL was measured. The result is empty if it was not.
std::string method_note(const Field& report);

}  // namespace tare
