// The user's model before any conversion, which every cosine and check compares with.
#pragma once

#include "graph/inputs/samples.h"
#include "graph/onnx/interpreter.h"

namespace tare {

// How close one output is to the source model's, on one sample or summed over several.
struct Agreement {
  Similarity sums;
  int64_t labels = 0;  // This counts indices and counts, which are right only if they are equal.
  int64_t equal_labels = 0;
  bool has_values = false;  // It is false for an empty tensor.

  Agreement() = default;
  Agreement(const Tensor& source, const Tensor& own);

  Agreement& operator+=(const Agreement& other);
  // Whether the comparison shows anything. It does not if both tensors hold only zeros, or no numbers.
  bool is_evidence() const { return sums.reference > 0 || sums.own > 0; }
  // For labels, the result is at most the fraction of them that are equal.
  double cosine() const;
  // A cosine sees no wrong gain, only the sign of a lone value, and little beside a large offset. This sees those: it
  // is the error's norm over the source's, which counts for at most four standard deviations. It is 0 for labels.
  double relative_error() const;
  // Whether the error's norm is at most `share` of the source's. For labels, twice that fraction may differ.
  bool is_within(double share) const;
};

// Noise of that relative size lowers a cosine by about this much.
inline double as_cosine_loss(double relative_error) { return relative_error * relative_error / 2; }

// It shares its constants with the model that it was copied from. Several threads may run it at once.
struct SourceModel {
  explicit SourceModel(OnnxModel source) : model(std::move(source)), runner(model), interpreter(model, runner) {}

  // Returns the size of the constants that `other` does not share.
  int64_t bytes_apart_from(const OnnxModel& other) const;

  const OnnxModel model;
  NodeRunner runner;
  const Interpreter interpreter;
};

}  // namespace tare
