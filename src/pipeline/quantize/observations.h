// Gathers the activation statistics that a plan needs, for the branch that is being run.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "methods/statistics.h"
#include "model/pass.h"
#include "plan/plan.h"

namespace tare {

// The statistics of one site's inputs, or of one cache's keys or values.
struct ActivationStatistics {
  Peak peak;
  Channels channels;  // These are gathered only if the plan needs statistics per channel.
  BlockGram gram;     // This is gathered only where a scale search weights its errors by it.

  void merge(const ActivationStatistics& other);

  // Returns the amax, after dividing each channel by any divisors. Throws an Error at `module` if it is not finite.
  float top(std::span<const float> divisors, const std::string& module) const;
};

class Observations final : public Observer {
 public:
  explicit Observations(const Plan& plan) : Observations(plan, plan.surveys()) {}

  void see_input(const Site& site, ConstMatrix rows) override;
  void see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) override;
  void see_routed(const std::string& experts_module, int64_t expert, int64_t tokens) override;
  std::unique_ptr<Observer> fork() const override;
  void join(const Observer& fork) override;

  // These are empty where nothing was seen. All of a layer's experts share the statistics of their first product.
  ActivationStatistics& input(const Site& site) { return seen_[input_name(site)]; }
  const ActivationStatistics& keys(const CacheSpec& cache) { return seen_[cache.keys + ":keys"]; }
  ActivationStatistics& values(const CacheSpec& cache) { return seen_[cache.values + ":values"]; }
  // Returns the number of tokens per expert, or nothing if the layer was not run.
  std::vector<int64_t> routed(const ExpertGroup& group);

  // Gives every rank the statistics of all ranks.
  void merge_ranks();
  void clear();

  // Returns an upper bound for one branch, in bytes.
  static int64_t memory(const Plan& plan, const Inventory& parts);

 private:
  Observations(const Plan& plan, bool per_channel) : plan_(plan), per_channel_(per_channel) {}

  static const std::string& input_name(const Site& site);

  const Plan& plan_;
  bool per_channel_;
  std::unordered_map<std::string, ActivationStatistics> seen_;
  std::unordered_map<std::string, std::vector<int64_t>> routed_;
};

}  // namespace tare
