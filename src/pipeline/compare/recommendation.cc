// Picks the scheme that `compare` recommends, by a fixed order of criteria.
#include "pipeline/compare/candidates.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

namespace tare {
namespace {

// A scheme that only just fits leaves no room for a long prompt, or for a second user.
constexpr int64_t kAmpleCache = 16384;

// Holds the candidates that are still in the running, and the criteria that have dropped the others.
class Contest {
 public:
  explicit Contest(std::vector<const Candidate*> entrants) : left_(std::move(entrants)) {}

  using Cost = std::function<double(const Candidate&)>;

  double least(const Cost& cost) const {
    return cost(*std::ranges::min(left_, {}, [&](const Candidate* candidate) { return cost(*candidate); }));
  }

  // Keeps those with the least cost. The step is named only if it drops one.
  void narrow(const std::string& step, const Cost& cost) {
    const double best = least(cost);
    if (std::erase_if(left_, [&](const Candidate* candidate) { return cost(*candidate) > best; }) == 0) return;
    reason_ += (reason_.empty() ? "" : "; of those, ") + step;
  }

  Recommendation result() const {
    return {left_[0], reason_.empty() ? "it is the only one here that can be served" : reason_};
  }

 private:
  std::vector<const Candidate*> left_;
  std::string reason_;
};

double kl_of(const Candidate& candidate) { return candidate.measured.value_or(Comparison()).kl.mean; }
double bits_of(const Candidate& candidate) { return candidate.scheme.weights.element.bits; }

// A second quantization adds its error to the first's, and has to save something for that.
bool saves_memory(const Candidate& candidate, const Usage& source) {
  constexpr double kMostShare = 0.9;
  return source.uses.empty() || static_cast<double>(candidate.serving.claims.usage.weight_bytes) <
                                    kMostShare * static_cast<double>(source.weight_bytes);
}

}  // namespace

Recommendation recommend(const Shortlist& list) {
  std::vector<const Candidate*> entrants;
  for (const Candidate& candidate : list.candidates) {
    if (candidate.serving.objection.empty()) entrants.push_back(&candidate);
  }
  if (entrants.empty()) return {nullptr, "no scheme here is known to load in the given engines and on the given GPU"};
  const auto is_no_gain = [&](const Candidate& own) {
    return list.source.objection.empty() && !saves_memory(own, list.source.claims.usage);
  };
  if (std::ranges::all_of(entrants, [&](const Candidate* own) { return is_no_gain(*own); })) {
    return {nullptr, "the source is already as small, so serve it as it is"};
  }

  const bool measured = entrants[0]->measured.has_value();
  const Gpu* gpu = list.source.claims.gpu;
  Contest contest(std::move(entrants));
  contest.narrow("smaller than the source", is_no_gain);
  if (contest.least(kl_of) <= kTolerableKl) {
    contest.narrow(fmt::format("KL of at most {}", kTolerableKl),
                   [](const Candidate& own) { return kl_of(own) > kTolerableKl; });
  } else {
    contest.narrow(fmt::format("the least KL, since all have over {}", kTolerableKl), kl_of);
  }
  if (gpu != nullptr) {
    contest.narrow("the fewest GPUs", [](const Candidate& own) { return own.serving.gpus.value_or(0); });
    contest.narrow(fmt::format("room for {} tokens of KV cache", kAmpleCache),
                   [](const Candidate& own) { return own.serving.cache_tokens.value_or(kAmpleCache) < kAmpleCache; });
  } else if (measured) {
    contest.narrow("the fewest bits", bits_of);
  }
  if (!measured) {
    contest.narrow("the most bits, since nothing was measured", [](const Candidate& own) { return -bits_of(own); });
  }
  contest.narrow(fmt::format("native on {}", gpu != nullptr ? gpu->name : "some GPU"),
                 [](const Candidate& own) { return !own.serving.native; });
  contest.narrow("the least KL", kl_of);
  contest.narrow("the first in the table", [&](const Candidate& own) { return &own - list.candidates.data(); });
  return contest.result();
}

}  // namespace tare
