// The user's model before any conversion, which every cosine and check compares with.
#pragma once

#include "graph/inputs/samples.h"
#include "graph/onnx/interpreter.h"

namespace tare {

// How near one output is to the source's, on one sample or on several.
struct Agreement {
  Similarity sums;
  int64_t labels = 0;  // Values that are indices or counts, which are right only if they are equal.
  int64_t equal_labels = 0;
  bool has_values = false;  // False for an empty tensor.

  Agreement() = default;
  Agreement(const Tensor& source, const Tensor& own);

  Agreement& operator+=(const Agreement& other);
  // False where both hold only zeros, or what is no numbers: a model that gives nothing would agree as well.
  bool is_evidence() const { return sums.reference > 0 || sums.own > 0; }
  // For labels, at most the share that is equal.
  double cosine() const;
  // Whether the error's norm is at most this share of the source's. Of labels, twice that share may differ.
  bool is_within(double share) const;
};

// The outputs on a sample, with that sample's random draws. An Error names the sample.
std::vector<Tensor> run_on_sample(const Interpreter& interpreter, const Samples& samples, int64_t sample,
                                  const GraphPass& pass = {});

// It shares its constants with the model that it was copied from. Safe from several threads at once.
struct SourceModel {
  explicit SourceModel(OnnxModel source) : model(std::move(source)), runner(model), interpreter(model, runner) {}

  // Of the constants that `other` does not share.
  int64_t bytes_apart_from(const OnnxModel& other) const;

  const OnnxModel model;
  NodeRunner runner;
  const Interpreter interpreter;
};

}  // namespace tare
