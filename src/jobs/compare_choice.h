// The scheme that `compare` recommends.
#pragma once

#include <string>

#include "jobs/compare_candidates.h"

namespace tare {

// A scheme with more KL is recommended only if every one has that much.
inline constexpr double kTolerableKl = 0.05;

struct Recommendation {
  const Candidate* candidate = nullptr;  // Null if there is none.
  std::string reason;                    // The rule as it applied.
};

Recommendation recommend(const Shortlist& list);

}  // namespace tare
