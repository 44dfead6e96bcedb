#include "audit/provenance.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "io/field.h"

namespace tare {

Integrity Provenance::integrity() {
  if (!integrity_) integrity_ = check_integrity_();
  return *integrity_;
}

// The plain layout rounds the decoded weights once more, to their 16-bit type.
bool Provenance::measured(const std::string& module, double error) {
  if (!record()) return false;
  const auto recorded = record()->errors.find(module);
  return recorded != record()->errors.end() && std::abs(error - recorded->second) < 0.004 + (0.05 * recorded->second);
}

const std::optional<Provenance::Record>& Provenance::record() {
  if (std::exchange(has_read_, true) || !is_file(report_) || integrity() != Integrity::kIntact) return record_;
  try {
    const Field report = Field::read(report_, 256 * kMiB);
    Record record{.transformed = !report["adapters_fit"].boolean_or(false),
                  .distilled = report["distillation"]["kept"].boolean_or(false)};
    for (const Field& warning : report["warnings"].items()) record.warnings.insert(warning.string());
    for (const auto& [module, error] : report["weight_errors"].members()) record.errors[module] = error.number_or(-1);
    record_ = std::move(record);
  } catch (const Error& error) {
    // Engines do not read the report, so a damaged one merely says nothing.
    if (error.problem().fault != Fault::kInput) throw;
  }
  return record_;
}

}  // namespace tare
