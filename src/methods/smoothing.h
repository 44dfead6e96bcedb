// Chooses the divisors of smoothing, which moves outliers from the activations into the weights: W x = (W s) (x / s),
// with a divisor s for each input channel. The candidates are those of SmoothQuant (Xiao et al., 2022,
// arXiv:2211.10438) and AWQ (Lin et al., 2023, arXiv:2306.00978). transforms/smoothing.h applies them.
#pragma once

#include <vector>

#include "formats/scheme.h"
#include "methods/statistics.h"

namespace tare {

struct SmoothingProblem {
  const Scheme& scheme;
  const Channels& inputs;
  const Channels& weights;           // These cover every matrix that reads the inputs.
  ConstMatrix sample;                // It holds some of those matrices' rows.
  std::span<const int64_t> sources;  // Channels with the same entry, which is below their count, share a divisor.
};

// Returns, of the method's candidate divisors, those with the least expected error in the product.
std::vector<float> choose_divisors(Smoothing smoothing, const SmoothingProblem& problem);

// Returns SmoothQuant's divisors for a given migration strength, alpha.
std::vector<float> smooth_quant_divisors(const Channels& inputs, const Channels& weights, double alpha);

}  // namespace tare
