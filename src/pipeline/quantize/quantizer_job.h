// The order in which a Quantizer rounds sites and experts, and how ranks share that work.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/message.h"
#include "pipeline/quantize/quantizer.h"

namespace tare {

// Rounds one transformed branch, or a whole model that is not run. Ranks divide the experts among them, and all sites
// if there is no quantized stream. Every rank solves each other site, since its own stream needs the result at once.
class Quantizer::Job {
 public:
  Job(Quantizer& quantizer, const Inventory& parts, const SmoothedWeights& weights, QuantizedStream* stream);

  void round_to_nearest() { round_to_nearest(sites_, nullptr); }
  void round_by_layers(Resume& resume, const ProgressSink& sink);
  // Rounds its one site.
  void round_alone(std::optional<HessianAccumulator> hessian);
  // Rounds the sites in the order in which they run, so that each sees the errors of those before it.
  void round_in_order(const Inventory& parts);

 private:
  // Says where a site's results go, beside the quantized stream. Either pointer may be null.
  struct Outlet {
    bool writes;  // They go to the sink at once.
    RoundingRecord* record;
    Message* message = nullptr;
  };

  // A site's rounding on this rank.
  struct Task {
    const Site& site;
    Outlet outlet;
    SiteRounder rounder;
  };

  // Every rank rounds the site, and the first one writes and records it.
  Outlet shared_outlet() const;
  ResultSink sink_of(const Task& task) const;
  LinearScales scales_of(const Site& site) const;
  // Passes on the site's scales.
  Task begin(const Site& site, const Outlet& outlet, RoundingMemory& memory);
  std::optional<HessianAccumulator> hessian_of(const Site& site, int64_t expert, int64_t receiver);
  void round(Task& task, int64_t expert, std::optional<HessianAccumulator> hessian);
  static void end(const Task& task);

  void round_to_nearest(std::span<const Site* const> sites, Progress* progress);
  void round_group(const ExpertGroup& group);
  // `stack` has the tasks of a stack's two sites, and is empty if each expert has its own.
  void round_wave(Range experts, std::vector<Task>& stack);
  void write_last_wave();
  void round_experts(Range experts, size_t part);

  Quantizer& quantizer_;
  const Plan& plan_;
  const SmoothedWeights& weights_;
  QuantizedStream* stream_;
  std::vector<const Site*> sites_;
  std::unordered_map<std::string, float> input_peaks_;
  // One thread writes these results while the others round the next wave.
  std::vector<std::pair<const Site*, Message>> last_wave_;
};

}  // namespace tare
