// The JSON report and the summary of `compare`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pipeline/compare/candidates.h"

namespace tare {

// `texts` is what the candidates were measured on, if they were. `command` repeats this comparison.
Report compare_report(const std::string& model, const Shortlist& list, const std::optional<TrialTexts>& texts,
                      const std::string& command);

// The summary and the page share the rest, which reads the JSON.
using TextRow = std::vector<std::string>;
// The rows are the headings, the source, and then each candidate.
std::vector<TextRow> comparison_table(const Field& report);
// Gives a line for each reason in `rows`, which starts with the schemes that share it.
std::vector<std::string> reasons_of(const Field& rows);
// Says how the KL was measured. The result is empty if it was not.
std::string method_note(const Field& report);

}  // namespace tare
