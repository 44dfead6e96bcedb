#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/message.h"
#include "pipeline/quantize/quantizer.h"

namespace tare {

// The rounding of one transformed branch, or of a model that is not run. Ranks share out the sites that need no
// follower, and the experts. The rest each of them solves alike, since its follower needs the result at once.
class Quantizer::Job {
 public:
  Job(Quantizer& quantizer, const Inventory& parts, const SmoothedBranch& weights, QuantizedStream* follower);

  void round_plainly() { round_plainly(sites_, nullptr); }
  void round_by_layers(Resume& resume, const ProgressSink& sink);
  // In the order in which the follower runs them.
  void round_in_step(const Inventory& parts);

 private:
  // A site's rounding on this rank.
  struct Task {
    const Site& site;
    bool writes;  // Else another rank does.
    ResultSink sink;
    SiteRounder rounder;
  };

  LinearScales scales_of(const Site& site);
  // Hands on its scales. Results also go into any parcel.
  Task begin(const Site& site, bool writes, Message* parcel = nullptr);
  std::optional<HessianAccumulator> demand_of(const Site& site, int64_t expert, int64_t receiver);
  void round(Task& task, int64_t expert, std::optional<HessianAccumulator> demand);
  void end(const Task& task);

  void round_plainly(std::span<const Site* const> sites, Progress* progress);
  void round_stack(const ExpertGroup& group);
  void round_experts(Range experts, size_t part);

  Quantizer& own_;
  const Plan& plan_;
  const SmoothedBranch& weights_;
  QuantizedStream* follower_;
  std::vector<const Site*> sites_;
  std::unordered_map<std::string, float> input_peaks_;
};

}  // namespace tare
