#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "methods/statistics.h"
#include "model/pass.h"
#include "plan/plan.h"

namespace tare {

// What has been seen of one stream of activations.
struct Seen {
  Peak peak;
  Channels channels;  // Only in a plan that surveys.
  BlockGram gram;     // Only where a search weighs errors by it.

  // With each channel divided, if there are divisors. An Error at `module` if it is not finite.
  float top(std::span<const float> divisors, const std::string& module) const;
};

// Gathers, of the branch that is being run, the statistics that a plan needs.
class Observations final : public Observer {
 public:
  explicit Observations(const Plan& plan) : plan_(plan), per_channel_(plan.surveys()) {}

  void see_input(const Site& site, ConstMatrix rows) override;
  void see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) override;
  void see_routed(const std::string& experts_module, int64_t expert, int64_t tokens) override;

  // Empty where nothing was seen. All of a layer's experts have the same for their first product.
  Seen& input(const Site& site) { return seen_[input_name(site)]; }
  const Seen& keys(const CacheSpec& cache) { return seen_[cache.keys + ":keys"]; }
  Seen& values(const CacheSpec& cache) { return seen_[cache.values + ":values"]; }
  // Tokens per expert; empty if the layer was not run.
  std::vector<int64_t> routed(const ExpertGroup& group);

  // Each rank then has what all of them have seen.
  void merge_ranks();
  void clear();

  // An upper bound for one branch, in bytes.
  static int64_t memory(const Plan& plan, const Inventory& parts);

 private:
  static const std::string& input_name(const Site& site);

  const Plan& plan_;
  bool per_channel_;
  std::unordered_map<std::string, Seen> seen_;
  std::unordered_map<std::string, std::vector<int64_t>> routed_;
};

}  // namespace tare
