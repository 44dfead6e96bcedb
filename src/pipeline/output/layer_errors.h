// Runs an output beside its source, to find a layer that causes much of its error.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "pipeline/run/layer_loop.h"

namespace tare {

// A checkpoint with the loop that takes text through it.
struct RunningModel {
  const Checkpoint& checkpoint;
  LayerLoop& loop;
};

// Runs both from their embeddings. Returns, for after each layer, the squared error of the output's residual stream
// relative to the source's, as a mean over the tokens.
std::vector<double> run_side_by_side(const RunningModel& output, const RunningModel& source, DType compute,
                                     const ProgressSink& sink);

struct ErrorShare {
  int64_t layer;
  double share;  // This is its part of all that the layers add to the error.
};
// Returns a layer that adds over a quarter of the error, and over three times an even share.
std::optional<ErrorShare> dominant_layer(std::span<const double> errors);

// Runs the output from its embeddings, with one layer of the source's in the place of its own.
void run_sparing(int64_t layer, const RunningModel& output, const Checkpoint& source, DType compute,
                 const ProgressSink& sink);

}  // namespace tare
