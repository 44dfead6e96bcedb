#pragma once

#include <cstdint>
#include <span>

namespace tare {

struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token.
  double top_p = 1;        // Only the fewest likeliest tokens that have this much probability can be drawn.
  uint64_t seed = 0;
};

// The earliest of the largest.
int32_t likeliest(std::span<const float> logits);

// The draw depends only on the seed, the sequence's number and the position, and not on what else has been drawn.
int32_t choose_token(std::span<const float> logits, const Sampling& sampling, uint64_t sequence, uint64_t position);

}  // namespace tare
