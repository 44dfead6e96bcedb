// Top-k routing for a mixture of experts (Shazeer et al. 2017, arXiv:1701.06538), with DeepSeek-V3's groups and
// selection bias (DeepSeek-AI 2024, arXiv:2412.19437).
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/matrix.h"

namespace tare {

// How a token's logits become scores: a softmax over all experts, or a function of each logit.
enum class Scoring : uint8_t { kSoftmax, kSigmoid, kRootOfSoftplus };

struct Routing {
  int64_t chosen = 0;  // The number of experts per token.
  Scoring scoring = Scoring::kSoftmax;
  bool renormalize = false;  // The chosen scores are divided by their sum.
  double scale = 1;
  // A token can choose only from the best `open_groups` of the equal `groups`. A group scores the sum of its best few.
  int64_t groups = 1;
  int64_t open_groups = 1;
  int64_t best_of_group = 2;

  // Each span may be empty. The first two have a value per expert.
  struct Learned {
    std::span<const float> bias;   // This is added to a score when experts are chosen, and not when they are weighted.
    std::span<const float> gains;  // These multiply the routing weights.
    std::span<const int64_t> experts;  // These are each token's experts in turn, where a table chooses them.
  };
};

// The tokens that chose one expert, in ascending order, and their routing weights.
struct Assignment {
  static constexpr int64_t kBytesPerToken = 16;  // Memory estimates use this upper bound.

  std::vector<int64_t> tokens;
  std::vector<float> weights;
};

// Appends token first_token + i to the assignment of each expert that row i of the logits chooses.
void assign_experts(const Routing& routing, const Routing::Learned& learned, ConstMatrix logits, int64_t first_token,
                    std::span<Assignment> assignments);

// Each of `gradients` lists an expert's tokens, with the loss's gradients by the logarithms of their routing weights.
// Those by the logits are added to `sums`. The choice of experts counts as fixed. Scores must be a softmax or sigmoids.
void assign_experts_backward(const Routing& routing, ConstMatrix logits, std::span<const Assignment> gradients,
                             Matrix sums);

}  // namespace tare
