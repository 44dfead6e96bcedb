// Measures what each of several schemes would cost a model, in one pass over its weights that writes nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/metrics.h"
#include "pipeline/run/activation_store.h"
#include "pipeline/run/steps.h"
#include "plan/plan.h"

namespace tare {

struct TrialResult {
  std::optional<Comparison> comparison;
  std::string failure;  // This says why there is no comparison.
};

// Each plan is carried out as in a job, with its transforms, its scale search and the solver, and held-out text follows
// it through the rounded model a branch at a time. The time is saved by a short calibration text and by the source's
// Hessians, which the plans share. So the solver does not repair the errors of earlier layers, as it does in a job.
class SchemeTrials {
 public:
  struct Texts {
    std::vector<Batch> calibration;
    std::vector<Batch> held_out;
  };

  SchemeTrials(const Checkpoint& source, std::vector<const Plan*> plans, Texts texts, DType compute);

  int64_t working_memory() const;
  int64_t activation_bytes() const;
  // The results are in the order of the plans.
  std::vector<TrialResult> run(StoreLimits limits, const ProgressSink& sink) const;

 private:
  class Run;

  const Checkpoint& source_;
  std::vector<const Plan*> plans_;
  Texts texts_;
  DType compute_;
};

}  // namespace tare
