// Measures what quantizing one group of linears, and nothing else, does to a model's output. Mixed precision allocates
// its bits by that.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "pipeline/resume/resume.h"
#include "pipeline/run/layer_loop.h"

namespace tare {

// The sites that engines hold as one layer, and that therefore share a format.
struct Unit {
  std::string name;
  std::vector<const Site*> sites;
  int64_t weights = 0;
};

// Returns the units that the plan quantizes, in the model's order.
std::vector<Unit> units_of(const Plan& plan, const Inventory& inventory);

// Takes a trial of each unit, in the last format, through the rest of the model. The other formats are run only through
// the unit's own branch, and their KL is taken to be in proportion to the error that they leave in the stream there.
class SensitivityMeter {
 public:
  static constexpr int64_t kTokens = 2048;

  static constexpr int64_t kSolverTokens = 8192;

  // Each plan has all the units in one format. If the plans solve, so do the trials of units that are one linear. The
  // first unit may be the embedding, and the last the head.
  SensitivityMeter(const Checkpoint& source, std::span<const Plan> formats, std::span<const Unit> units, DType compute)
      : source_(source), formats_(formats), units_(units), compute_(compute) {}

  int64_t working_memory() const;
  int64_t tokens() const;  // This counts those of all the streams.
  int64_t activation_bytes() const;
  // Counts each rank's spilled activations, its snapshot, and the next snapshot while that is written.
  int64_t disk_bytes(int64_t spilled) const { return spilled + (2 * activation_bytes()); }
  // Estimates the work, as weights times the tokens that go through them.
  double products() const;

  // Returns the KL from the source by unit and format, on pieces of some of the windows. It continues from the units
  // that `resume` has, and from the snapshots that it keeps in the spill folder.
  std::vector<std::vector<double>> measure(const Windows& text, StoreLimits limits, Resume& resume,
                                           const ProgressSink& sink) const;

 private:
  class Round;

  int64_t solver_tokens() const { return formats_[0].solves() ? kSolverTokens : 0; }

  const Checkpoint& source_;
  std::span<const Plan> formats_;
  std::span<const Unit> units_;
  DType compute_;
};

}  // namespace tare
