// Perplexity and KL divergence. Logits exist only a tile of the vocabulary at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/progress.h"
#include "base/ranks.h"
#include "formats/weight_source.h"
#include "model/batch.h"

namespace tare {

// A model that has been run up to its head.
struct FinalStates {
  using States = std::function<ConstMatrix(size_t batch, Buffer& scratch)>;  // The result may lie in `scratch`.

  const WeightSource& source;
  MatrixSpec head;
  double logit_cap;
  DType compute;
  States states;
};

struct Estimate {
  double mean = 0;
  double standard_error = 0;  // This is taken over sequences, and is NaN if there is only one.
};

struct Comparison {
  Estimate kl;  // This is KL(source || model), in nats.
  double top1_agreement = 0;
  Estimate source_perplexity;
  // These are the upper ends of 95% intervals: for KL, and for the model's perplexity given the source's on the same
  // tokens.
  double most_kl = 0;
  double most_perplexity = 0;
};

struct PositionKl {
  Range positions;  // These count from a sequence's start.
  int64_t scored;
  Estimate kl;
};

// Means are over every position but a sequence's last, or over those that the batches mark.
struct Metrics {
  int64_t positions = 0;
  Estimate perplexity;
  std::optional<Comparison> comparison;
  std::vector<PositionKl> kl_by_position;  // Each range is twice as far from the start as the one before it.
};

// `source` may be null. The ranks have a part of the batches each, and all get the result for the whole.
Metrics measure(std::span<const Batch> batches, const FinalStates& model, const FinalStates* source, const Ranks& ranks,
                const ProgressSink& sink);

// Does the same on one rank, for several models that have the source's head. The source's logits are computed once.
std::vector<Comparison> compare_each(std::span<const Batch> batches, std::span<const FinalStates::States> models,
                                     const FinalStates& source, const ProgressSink& sink);

// Returns the most bytes that measure() or compare_each() holds. `tokens` counts the tokens of every model.
int64_t measuring_memory(const MatrixSpec& head, int64_t tokens);

// Returns the type that the head's product is taken in. Logits share a large offset, so a head that is not stored as
// BF16 is not rounded to it.
DType head_compute(const WeightSource& source, const MatrixSpec& head, DType compute);

}  // namespace tare
