#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/matrix.h"

namespace tare {

struct Choice {
  int64_t token;
  float weight;
};

// Per expert, the tokens that chose it, in order.
using Assignments = std::vector<std::vector<Choice>>;

// From a router's logits to each token's experts.
struct Routing {
  int64_t chosen = 0;        // Experts per token.
  bool sigmoid = false;      // Else a softmax over all experts gives their scores.
  bool renormalize = false;  // The chosen scores are divided by their sum.
  double scale = 1;
  // Only experts in the best `open_groups` of the equal `groups` can be chosen. A group counts its best two.
  int64_t groups = 1;
  int64_t open_groups = 1;

  // A value per expert, or none.
  struct Learned {
    std::span<const float> bias;   // Added to the score for the choice, and not for the weight.
    std::span<const float> gains;  // Of the weight.
  };

  // Row i of the logits is token first_token + i.
  void assign(ConstMatrix logits, const Learned& learned, int64_t first_token, Assignments& assignments) const;
};

}  // namespace tare
