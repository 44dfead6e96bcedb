// Chooses a format for each unit (a group of linears that engines hold as one layer), so that the sum of the units' KL
// is least within a budget.
#pragma once

#include <memory>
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
  static std::unique_ptr<const MixSearch> of(const QuantizeRequest& request, PlannedOutput planned,
                                             const Resources& resources);
  virtual ~MixSearch() = default;

  SensitivityMeter meter() const { return {*planned_.source, formats_, units_, resources_.compute}; }
  Mix measure(const Staging& staging, Resume& resume, const ProgressSink& progress) const;
  // Gives a mix of about the right size without measuring anything, for a dry run.
  Mix guess() const;

 protected:
  using Losses = std::vector<std::vector<double>>;  // The KL is indexed by unit and then by format.

  // The units that get one of the recipe's choices.
  struct Assigned {
    const Setting* setting = nullptr;  // Null for floats.
    Format weights;                    // This is the format that was measured.
    std::vector<std::string> patterns;
    int64_t units = 0;
  };

  MixSearch(const QuantizeRequest& request, PlannedOutput planned, const Resources& resources)
      : request_(request), planned_(std::move(planned)), resources_(resources) {}

  virtual Mix choose(const Losses& losses) const = 0;
  // Gives the mix its counts and its recipe.
  static void state_rules(const std::vector<Assigned>& assigned, Mix& mix);

  const QuantizeRequest& request_;
  PlannedOutput planned_;
  const Resources& resources_;
  std::vector<Plan> formats_;
  std::vector<Unit> units_;
};

}  // namespace tare
