// Chooses a format for each unit (a group of linears that engines hold as one layer), so that the sum of the units' KL
// is least within a budget of bits per weight.
#pragma once

#include <string>
#include <vector>

#include "pipeline/options/resources.h"
#include "pipeline/output/output.h"
#include "pipeline/planning/quantize_request.h"
#include "pipeline/search/sensitivity.h"

namespace tare {

struct Mix {
  QuantizeRequest request;  // Its recipe has rules in place of the budget.
  double budget = 0;        // This and the next are in bits per weight.
  double nominal_bits = 0;
  JsonObject units;    // The report gives each unit's format and KL from here.
  std::string counts;  // An example is "31 in W4A16_AWQ, 17 in FP8".
  std::string rules;   // This is the recipe's text, without its layout.

  ConfigFile recipe_file(const PlannedOutput& planned) const;
};

// Gives the bits per weight on disk, with every scale, of the linears that nominal bits count.
double stored_bits(const PlannedOutput& planned);

class MixSearch {
 public:
  // Throws an Error if the budget is out of reach. `planned` must be for the same request.
  MixSearch(const QuantizeRequest& request, PlannedOutput planned, const Resources& resources);

  SensitivityMeter meter() const { return {*planned_.source, formats_, units_, resources_.compute}; }
  Mix measure(const Staging& staging, Resume& resume, const ProgressSink& progress) const;
  // Gives a mix of about the right size without measuring anything, for a dry run.
  Mix guess() const;

 private:
  using Losses = std::vector<std::vector<double>>;  // The KL is indexed by unit and then by format.

  int64_t budget() const;
  Mix choose(const Losses& losses) const;

  const QuantizeRequest& request_;
  PlannedOutput planned_;
  const Resources& resources_;
  std::vector<Plan> formats_;
  std::vector<Unit> units_;
  int64_t weights_ = 0;       // This counts the weights of every linear,
  int64_t kept_weights_ = 0;  // and this of those that are in no unit and so stay floats.
};

}  // namespace tare
