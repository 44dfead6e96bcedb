#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/compare_trials.h"

namespace tare {

// `texts` is what the candidates were measured on, if they were.
Report compare_report(const CompareOptions& options, const Shortlist& list, const std::optional<TrialTexts>& texts);

// From the JSON, for the summary and the page alike.
using TextRow = std::vector<std::string>;
// The headings, the source and then each candidate.
std::vector<TextRow> comparison_table(const Field& report);
// A line for each reason that the rows give, after the schemes that share it.
std::vector<std::string> reasons_of(const Field& rows);
// How KL was measured; empty if it was not.
std::string method_note(const Field& report);

}  // namespace tare
