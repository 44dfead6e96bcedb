// Evening out input channels: W x = (W s) (x / s), with a divisor s for each input channel.
#pragma once

#include <vector>

#include "formats/scheme.h"
#include "methods/statistics.h"

namespace tare {

struct SmoothingProblem {
  const Scheme& scheme;
  const Channels& inputs;
  const Channels& weights;           // Of every matrix that reads the inputs.
  ConstMatrix sample;                // Some of their rows.
  std::span<const int64_t> sources;  // Channels with the same entry, which is below their count, share a divisor.
};

// Of the method's family of divisors, those with the least expected error in the product.
std::vector<float> choose_divisors(Smoothing smoothing, const SmoothingProblem& problem);

// SmoothQuant's own, with a given alpha.
std::vector<float> smooth_quant_divisors(const Channels& inputs, const Channels& weights, double alpha);

// The channels by the size of their inputs over that of their weights, so that a block holds like with like.
std::vector<int64_t> choose_order(const Channels& inputs, const Channels& weights);

}  // namespace tare
