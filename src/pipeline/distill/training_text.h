// The text that distillation trains on: the model's own, and among it the windows of any calibration file.
#pragma once

#include <string>
#include <vector>

#include "pipeline/planning/quantize_request.h"
#include "pipeline/resume/staging.h"
#include "pipeline/texts/kept_text.h"

namespace tare {

inline constexpr int64_t kStepTokens = 2048;  // One step of training takes at most this many.

struct TrainingText {
  std::vector<Batch> steps;
  std::vector<Batch> held_back;  // These say whether the training has gained anything.
};

// Returns the model's own text in pieces that are cached apart, so that a job which is stopped while it writes loses
// only one. Nothing is read or written yet.
std::vector<KeptText> training_pieces(const QuantizeRequest& request, const Checkpoint& source,
                                      const Resources& resources, std::vector<std::string>& warnings);

// Every rank must call it. `given` has the windows of the user's file.
TrainingText gather_training_text(const std::vector<KeptText>& pieces, const Windows& given, uint64_t seed,
                                  const Staging& staging, const ProgressSink& progress,
                                  std::vector<std::string>& warnings);

}  // namespace tare
