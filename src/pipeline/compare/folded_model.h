// Shrinks a mixture of experts to one expert per layer, so that `compare` can plan many schemes quickly.
#pragma once

#include <array>
#include <optional>

#include "pipeline/planning/layout_choice.h"

namespace tare {

// A layer's experts have the same shapes and get the same treatment, so the first stands for all of them. DeepSeek-R1
// is then planned on 1,700 tensors in place of 46,000.
class FoldedModel {
 public:
  explicit FoldedModel(CheckpointOpener open_whole) : open_whole_(std::move(open_whole)) {}

  // The result has one expert in each layer, and its tensors cannot be read. The whole model is opened at most twice.
  Checkpoint open(const Opening& opening);
  // Gives the bytes that a plan for the folded model leaves out of the whole output's size.
  static int64_t folded_bytes(const PlannedOutput& planned);

 private:
  CheckpointOpener open_whole_;
  std::array<std::optional<Checkpoint>, 2> forms_;  // The index is Opening::separate_experts.
};

}  // namespace tare
