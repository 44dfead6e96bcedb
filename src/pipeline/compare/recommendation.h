// Picks the scheme that `compare` recommends, by a fixed order of criteria.
#pragma once

#include <string>

#include "pipeline/compare/candidates.h"

namespace tare {

// A scheme with more KL is recommended only if every one has that much.
inline constexpr double kTolerableKl = 0.05;

struct Recommendation {
  const Candidate* candidate = nullptr;  // This is null if no scheme is recommended.
  std::string reason;                    // This lists the criteria that decided.
};

Recommendation recommend(const Shortlist& list);

}  // namespace tare
