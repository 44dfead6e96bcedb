// Chooses the next token: greedily, or by temperature and nucleus sampling (Holtzman et al. 2019, arXiv:1904.09751).
#pragma once

#include <cstdint>
#include <span>

namespace tare {

struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token.
  double top_p = 1;        // Only the fewest likeliest tokens that have this much probability can be drawn.
  uint64_t seed = 0;
};

// Returns the index of the largest logit, and the first if several are equal.
int32_t likeliest(std::span<const float> logits);

// The draw depends only on the seed, the sequence's number and the position, and not on what else has been drawn.
int32_t choose_token(std::span<const float> logits, const Sampling& sampling, uint64_t sequence, uint64_t position);

}  // namespace tare
