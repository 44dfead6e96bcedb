// The choice of a format for each unit, within a budget of bits.
#pragma once

#include <string>
#include <vector>

#include "pipeline/options/resources.h"
#include "pipeline/output/output.h"
#include "pipeline/planning/quantize_request.h"
#include "pipeline/search/sensitivity.h"

namespace tare {

struct Mix {
  QuantizeRequest request;  // With rules in place of the budget.
  double budget = 0;
  double nominal_bits = 0;
  JsonObject units;    // For the report.
  std::string counts;  // "31 in W4A16_AWQ, 17 in FP8"
  std::string rules;   // As a recipe, but for its layout.

  ConfigFile recipe_file(const PlannedOutput& planned) const;
  Json to_json(const PlannedOutput& planned) const;
  std::string summary(const PlannedOutput& planned) const;
};

class Mixer {
 public:
  // An Error if the budget is out of reach. `planned` is for the same request.
  Mixer(const QuantizeRequest& request, PlannedOutput planned, const Resources& resources);

  SensitivityMeter meter() const { return {*planned_.source, formats_, units_, resources_.compute}; }
  Mix measure(const Staging& staging, Resume& resume, const ProgressSink& progress) const;
  // One of about the right size, for a dry run.
  Mix guess() const;

 private:
  using Losses = std::vector<std::vector<double>>;

  int64_t budget() const;
  Mix choose(const Losses& losses) const;

  const QuantizeRequest& request_;
  PlannedOutput planned_;
  const Resources& resources_;
  std::vector<Plan> formats_;
  std::vector<Unit> units_;
  int64_t weights_ = 0;       // Of every linear.
  int64_t kept_weights_ = 0;  // Of those that are in no unit.
};

}  // namespace tare
